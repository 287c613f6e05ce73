#include "jit/backend.h"

#include <sys/auxv.h>

#include "jit/neon/neon_emitter.h"

namespace quantjit::jit {

bool cpu_supports(Isa isa) {
  const bool neon = (getauxval(AT_HWCAP) & HWCAP_ASIMD) != 0;
  const bool dot = neon && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  switch (isa) {
    case Isa::neon: return neon;
    case Isa::neon_dot: return dot;
    case Isa::neon_i8mm: return dot && (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0;
    default: return false;
  }
}

TileShape tile_shape(Isa /*isa*/) { return {4, 4}; }

DotFormat dot_format(Isa isa) {
  if (isa == Isa::neon_i8mm) return {.depth = 8, .row_group = 2};
  if (isa == Isa::neon_dot) return {.depth = 4, .code_offset = 128};
  return {.depth = 1, .code_bytes = 2};
}

std::unique_ptr<Emitter> make_emitter(Isa isa) { return std::make_unique<NeonEmitter>(isa); }

}  // namespace quantjit::jit
