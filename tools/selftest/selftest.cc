#include <array>
#include <cinttypes>
#include <cstdio>
#include <set>

#include <quantjit/c_api.h>

#include "base/checks.h"
#include "commands.h"
#include "cuda/access.h"
#include "jit/isa_choice.h"
#include "output.h"
#include "selftest/battery.h"
#include "threads/parallel.h"

namespace quantjit::tool {
namespace {

struct Recorded {
  std::string_view name;
  std::uint64_t digest;
};

/// Returns 0 for a case whose digest has not been recorded.
std::uint64_t recorded_digest(const std::string& name) {
  static constexpr auto kRecorded = std::to_array<Recorded>({
#include "selftest/recorded.inc"
  });
  const auto* found = std::find_if(kRecorded.begin(), kRecorded.end(),
                                   [&](const Recorded& entry) { return entry.name == name; });
  return found == kRecorded.end() ? 0 : found->digest;
}

using Digests = std::vector<std::uint64_t>;

std::string hex(std::uint64_t digest) {
  std::array<char, 17> text{};
  std::snprintf(text.data(), text.size(), "%016" PRIx64, digest);
  return text.data();
}

std::string summary(const Digests& digests) {
  Digest all;
  all.add_bytes(std::as_bytes(std::span(digests)));
  return hex(all.value());
}

struct Outcome {
  Status status;
  std::uint64_t digest = 0;
};

Outcome run_case(const Case& test, Isa isa, Device device) {
  Outcome outcome;
  outcome.status = guarded([&] {
    Trial trial{isa, device.is_cpu() ? &default_pool() : nullptr, device};
    test.run(trial);
    outcome.digest = trial.digest.value();
  });
  return outcome;
}

/// All that quantjit can use, if the caller has named neither an instruction set nor a device.
std::vector<Device> usable_gpus() {
  std::vector<Device> devices;
  const Result<std::vector<GpuInfo>> gpus = cuda_devices();
  for (std::size_t i = 0; gpus.ok() && i < gpus->size(); ++i) {
    const Device device = Device::cuda(static_cast<int>(i));
    if (const Status status = guarded([&] { cuda::require_usable(device); }); status.ok()) {
      devices.push_back(device);
    } else {
      std::fprintf(stderr, "cuda:%zu is left out: %s\n", i, status.message().c_str());
    }
  }
  return devices;
}

class Selftest {
 public:
  Selftest() {
    for (const auto add : {add_embedding_cases, add_linear_cases, add_batch_norm_cases,
                           add_conv2d_cases, add_interaction_cases, add_top_k_cases})
      add(cases_);
    for (const Case& test : cases_) recorded_.push_back(recorded_digest(test.name));
  }

  /// Run the reference first if it is run at all, because the others are compared with it.
  void run(Isa isa, Device device = {}) {
    const std::string name =
        device.is_cpu() ? std::string(isa_name(isa)) : cuda::device_name(device);
    // A GPU's time goes into compiling, so its cases run side by side.
    std::vector<Outcome> outcomes(cases_.size());
    parallel_for(device.is_cpu() ? nullptr : &default_pool(), cases_.size(),
                 [&](std::size_t i) { outcomes[i] = run_case(cases_[i], isa, device); });
    Digests digests;
    for (std::size_t i = 0; i < cases_.size(); ++i) {
      judge(i, outcomes[i], name);
      digests.push_back(outcomes[i].digest);
    }
    summaries_.push_back({name, summary(digests)});
    if (isa == Isa::reference && device.is_cpu()) reference_ = digests;
  }

  void print(bool as_json) const {
    if (as_json) return print_json(to_json());
    Rows rows = summaries_;
    rows.push_back({"recorded", summary(recorded_)});
    print_table(rows);
    for (const std::string& failure : failures_) std::printf("FAILED: %s\n", failure.c_str());
    std::printf("quantjit %s, numerics version %d, %zu cases, threads: %zu, failures: %zu\n",
                qj_version(), qj_numerics_version(), cases_.size(), num_threads(),
                failures_.size());
  }

  bool passed() const { return failures_.empty(); }

 private:
  void judge(std::size_t i, const Outcome& outcome, const std::string& runner) {
    const std::string where = concat("'", cases_[i].name, "' on ", runner);
    if (!outcome.status.ok()) {
      failures_.push_back(concat(where, ": ", outcome.status.message()));
    } else if (!reference_.empty() && outcome.digest != reference_[i]) {
      failures_.push_back(where + " differs from the reference");
    } else if (outcome.digest != recorded_[i]) {
      failures_.push_back(where + " differs from the recorded digest");
    }
  }

  model::Json to_json() const {
    model::Json report = {{"version", qj_version()},
                          {"numerics_version", qj_numerics_version()},
                          {"threads", num_threads()},
                          {"recorded", summary(recorded_)},
                          {"failures", failures_}};
    for (const auto& row : summaries_) report["digests"][row[0]] = row[1];
    for (std::size_t i = 0; i < reference_.size(); ++i)
      report["cases"][cases_[i].name] = hex(reference_[i]);
    return report;
  }

  std::vector<Case> cases_;
  Digests recorded_;
  Digests reference_;
  Rows summaries_;
  std::vector<std::string> failures_;
};

}  // namespace

bool selftest(const std::vector<std::string>& isa_names,
              const std::vector<std::string>& device_names, bool as_json) {
  std::vector<Device> devices;
  for (const std::string& name : device_names)
    cuda::require_usable(devices.emplace_back(cuda::parse_device(name)));
  if (isa_names.empty() && device_names.empty()) devices = usable_gpus();
  const std::span<const Isa> available = available_isas();  // It finds out about a sandbox.
  std::set<Isa> isas;
  for (const std::string& name : isa_names) isas.insert(choose_isa(unwrap(parse_isa(name))).isa);
  if (isas.empty()) isas.insert(available.begin(), available.end());
  Selftest test;
  for (const IsaFacts& row : kIsaTable) {
    if (isas.contains(row.isa)) test.run(row.isa);
  }
  for (const Device device : devices) {
    if (!device.is_cpu()) test.run(*isas.rbegin(), device);
  }
  test.print(as_json);
  return test.passed();
}

}  // namespace quantjit::tool
