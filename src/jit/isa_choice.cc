#include "jit/isa_choice.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>

#include "base/validate.h"
#include "jit/target.h"

namespace quantjit {
namespace {

constexpr std::string_view kNoExecutableMemory = "this process may not map executable memory";
constexpr std::string_view kNoTiles =
    "the system refused the use of AMX, as it does if a thread has a small signal stack";

// Constant-initialized and never destroyed, so global constructors and destructors may call this.
// Unlike a local static's guard, call_once also recovers when another thread forks meanwhile.
std::span<const Isa> cpu_isas() {
  static constinit std::once_flag once;
  static constinit std::array<Isa, kIsaTable.size()> isas{};
  static constinit std::atomic<std::size_t> count = 0;
  if (count == 0) {  // Even when it has nothing to do, call_once is too slow for each request.
    std::call_once(once, [] {
      std::size_t found = 0;
      const unsigned features = jit::cpu_features();
      for (const IsaFacts& row : kIsaTable) {
        if ((row.features & features) == row.features) isas[found++] = row.isa;
      }
      count = found;
    });
  }
  return {isas.data(), count};
}

std::string list_names(std::span<const Isa> isas) {
  std::string names;
  for (const Isa isa : isas) names += concat(names.empty() ? "" : ", ", isa_name(isa));
  return names;
}

Isa find_isa(std::string_view name, const char* source) {
  const std::optional<Isa> found = find_enumerator<Isa>(name);
  if (!found) {
    fail(StatusCode::invalid_argument, source, " '", name, "' is unknown; this CPU has ",
         list_names(cpu_isas()));
  }
  return *found;
}

void require_on_cpu(Isa isa, const char* source) {
  const auto isas = cpu_isas();
  if (std::find(isas.begin(), isas.end(), isa) == isas.end()) {
    fail(StatusCode::unsupported, source, " ", isa_name(isa), ", which this CPU lacks; it has ",
         list_names(isas));
  }
}

IsaChoice preferred_isa() {
  const char* name = secure_getenv("QUANTJIT_ISA");
  if (name != nullptr && *name != '\0') {
    const Isa isa = find_isa(name, "QUANTJIT_ISA");
    require_on_cpu(isa, "QUANTJIT_ISA names");
    return {isa, "set by QUANTJIT_ISA"};
  }
  const Isa best = cpu_isas().back();
  return {best, best == Isa::reference ? "this CPU has neither AVX2 with FMA nor NEON"
                                       : "the fastest that this CPU has"};
}

IsaChoice choose_isa_without_probing(std::optional<Isa> requested) {
  if (!requested) return preferred_isa();
  require_enum(*requested, "isa");
  require_on_cpu(*requested, "the options ask for");
  return {*requested, "set in the options"};
}

}  // namespace

Isa default_isa_without_probing() { return preferred_isa().isa; }

IsaChoice choose_isa(std::optional<Isa> requested) {
  const IsaChoice choice = choose_isa_without_probing(requested);
  if (choice.isa == Isa::reference || !jit::was_code_refused() || jit::may_map_code())
    return choice;
  if (requested) {
    fail(StatusCode::unsupported, "the options ask for ", isa_name(choice.isa), ", but ",
         kNoExecutableMemory);
  }
  return {Isa::reference, kNoExecutableMemory};
}

IsaChoice choose_isa(std::optional<Isa> requested, Device device) {
  if (device.is_cpu()) return choose_isa(requested);
  return {choose_isa_without_probing(requested).isa, "not used, since the plan runs on a GPU"};
}

IsaChoice choose_isa_for_integers(std::optional<Isa> requested, Device device) {
  const IsaChoice choice = choose_isa(requested, device);
  if (choice.isa != Isa::amx || !device.is_cpu() || jit::request_tiles()) return choice;
  if (requested) fail(StatusCode::unsupported, "the options ask for amx, but ", kNoTiles);
  return {Isa::avx512_vnni, kNoTiles};
}

std::string_view isa_name(Isa isa) { return spelling(isa); }

Result<Isa> parse_isa(std::string_view name) {
  return guarded([&] { return find_isa(name, "the instruction set"); });
}

std::span<const Isa> available_isas() {
  return jit::may_map_code() ? cpu_isas() : cpu_isas().first(1);
}

Result<IsaChoice> default_isa() {
  jit::may_map_code();  // A refusal is remembered, so the answer holds for the next plan.
  return guarded([] { return choose_isa(std::nullopt); });
}

}  // namespace quantjit
