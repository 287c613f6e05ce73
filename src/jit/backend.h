// What the back end of the target architecture provides: x86/ or neon/ is compiled, never both.
#pragma once

#include <memory>

#include <quantjit/isa.h>

#include "jit/emitter.h"

namespace quantjit::jit {

bool cpu_supports(Isa isa);

/// `isa` is one that `cpu_supports`.
std::unique_ptr<Emitter> make_emitter(Isa isa);

}  // namespace quantjit::jit
