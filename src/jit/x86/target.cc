#include "jit/target.h"

#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#include "jit/x86/vector_emitter.h"

namespace quantjit::jit {

namespace {

// The pinned asmjit reads this flag from the wrong bit, and only on CPUs with AVX-512.
bool has_avx_vnni() {
  unsigned eax = 0;
  unsigned unused = 0;
  return __get_cpuid_count(7, 1, &eax, &unused, &unused, &unused) != 0 && (eax & 1U << 4) != 0;
}

// For arch_prctl, from Linux 5.16 on.
constexpr int kGetSupportedState = 0x1021;
constexpr int kRequestState = 0x1023;
constexpr unsigned kTileData = 18;

/// Linux supports this state only if the CPU has AMX and no hypervisor hides it.
bool has_tiles() {
  std::uint64_t supported = 0;
  return syscall(SYS_arch_prctl, kGetSupportedState, &supported) == 0 &&
         (supported >> kTileData & 1) != 0;
}

}  // namespace

bool request_tiles() {
  static constinit std::atomic<bool> is_granted = false;
  if (!is_granted && syscall(SYS_arch_prctl, kRequestState, kTileData) == 0) is_granted = true;
  return is_granted;
}

// asmjit's detection also checks that the operating system saves the registers.
unsigned cpu_features() {
  const auto& cpu = asmjit::CpuInfo::host().features().x86();
  unsigned features = 0;
  if (cpu.hasAVX2() && cpu.hasFMA() && cpu.hasF16C()) features |= kAvx2;
  if (cpu.hasAVX512_F() && cpu.hasAVX512_BW() && cpu.hasAVX512_DQ() && cpu.hasAVX512_VL())
    features |= kAvx512;
  if (cpu.hasAVX512_VNNI()) features |= kAvx512Vnni;
  if (cpu.hasAVX512_VNNI() && has_tiles()) features |= kAmx;
  if (has_avx_vnni()) features |= kAvxVnni;
  return features;
}

std::unique_ptr<Emitter> make_emitter(Isa isa) {
  const IsaFacts& facts = facts_of(isa);
  if (facts.has(kAvx512)) return make_avx512_emitter(facts);
  if (facts.has(kAvx2)) return make_avx2_emitter(facts);
  fail(StatusCode::internal, facts.name, " is not an x86 instruction set");
}

}  // namespace quantjit::jit
