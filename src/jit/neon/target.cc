#include "jit/target.h"

#include <sys/auxv.h>

#include "jit/neon/neon_emitter.h"

#ifndef HWCAP2_I8MM  // glibc has it from 2.32 on.
#define HWCAP2_I8MM (1UL << 13)
#endif

namespace quantjit::jit {

unsigned cpu_features() {
  unsigned features = 0;
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMD) != 0) features |= kNeon;
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) features |= kNeonDot;
  if ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0) features |= kNeonI8mm;
  return features;
}

bool request_tiles() { return false; }

std::unique_ptr<Emitter> make_emitter(Isa isa) {
  const IsaFacts& facts = facts_of(isa);
  if (facts.has(kNeon)) return std::make_unique<NeonEmitter>(facts);
  fail(StatusCode::internal, facts.name, " is not an AArch64 instruction set");
}

}  // namespace quantjit::jit
