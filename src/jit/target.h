// What each architecture implements. A build compiles either x86/ or neon/, never both.
#pragma once

#include <memory>

#include "jit/emitter.h"

namespace quantjit::jit {

/// The CpuFeature bits that this CPU has and the operating system has enabled.
unsigned cpu_features();

/// Asks Linux for the use of AMX's tiles, in all threads and forked children. It is refused if a
/// thread has a small signal stack. Once it is granted, such stacks are refused instead, and signal
/// frames are larger. So only a plan that needs the tiles asks.
bool request_tiles();

/// Takes any instruction set of this architecture, even one that the CPU lacks.
std::unique_ptr<Emitter> make_emitter(Isa isa);

}  // namespace quantjit::jit
