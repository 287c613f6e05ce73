// What each architecture implements. A build compiles either x86/ or neon/, never both.
#pragma once

#include <memory>

#include "jit/emitter.h"

namespace quantjit::jit {

/// The CpuFeature bits that this CPU has and the operating system has enabled.
unsigned cpu_features();

/// Takes any instruction set of this architecture, even one that the CPU lacks.
std::unique_ptr<Emitter> make_emitter(Isa isa);

}  // namespace quantjit::jit
