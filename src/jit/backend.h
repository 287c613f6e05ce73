// What the back end of the target architecture provides: x86/ or neon/ is compiled, never both.
#pragma once

#include <memory>

#include <quantjit/isa.h>

#include "jit/emitter.h"

namespace quantjit::jit {

bool cpu_supports(Isa isa);

/// These take any instruction set of the architecture, whether the CPU has it or not.
TileShape tile_shape(Isa isa);
DotFormat dot_format(Isa isa);
std::unique_ptr<Emitter> make_emitter(Isa isa);

}  // namespace quantjit::jit
