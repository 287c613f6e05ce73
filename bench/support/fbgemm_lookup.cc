#include "support/fbgemm_lookup.h"

#ifdef QUANTJIT_WITH_PEERS
#include <fbgemm/Utils.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "support/compare.h"

namespace quantjit::bench {

namespace {

// FBGEMM's code pages are writable and executable at once, as no others in this process are.
bool generates_code() {
  ::fbgemm::GenerateEmbeddingSpMDM<std::uint8_t, std::int32_t>(64, false, false);
  std::ifstream maps("/proc/self/maps");
  return std::string(std::istreambuf_iterator<char>(maps), {}).find(" rwx") != std::string::npos;
}

}  // namespace

void check_fbgemm() {
  static bool checked = false;
  if (std::exchange(checked, true)) return;
  for (const char* name :
       {"FBGEMM_NO_ASMJIT", "FBGEMM_FORCE_AUTOVEC", "FBGEMM_ENABLE_INSTRUCTIONS"}) {
    check(std::getenv(name) == nullptr, std::string(name) + " would change FBGEMM's path");
  }
  ::fbgemm::fbgemmInstructionSet();  // Makes it examine the CPU.
  if (must(default_isa()).isa == Isa::avx2) ::fbgemm::fbgemmForceIsa(::fbgemm::inst_set_t::avx2);
  const ::fbgemm::inst_set_t isa = ::fbgemm::fbgemmInstructionSet();
  check(isa != ::fbgemm::inst_set_t::anyarch, "FBGEMM found no vector instructions");
  check(generates_code(), "FBGEMM did not use its JIT");
  const std::string name = isa == ::fbgemm::inst_set_t::avx2 ? "AVX2" : "its widest vectors";
  std::printf("FBGEMM runs on %s.\n", ::fbgemm::isZmm(isa) ? "AVX-512" : name.c_str());
}

}  // namespace quantjit::bench
#elif defined(QUANTJIT_WITH_FBGEMM)
#include <cstdlib>
#include <utility>

// It has no JIT for Arm. Without SVE2 it runs its scalar reference, unless it is told to take its
// vectorized kernels.
void quantjit::bench::check_fbgemm() {
  static bool checked = false;
  if (std::exchange(checked, true)) return;
  unsetenv("FBGEMM_NO_AUTOVEC");
  if (!::fbgemm::fbgemmHasArmSve2Support()) setenv("FBGEMM_FORCE_AUTOVEC", "1", 1);
}
#endif
