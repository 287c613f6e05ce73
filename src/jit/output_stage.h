// The last step of a kernel: the generated form of ref::store_output.
#pragma once

#include <span>

#include <quantjit/types.h>

#include "jit/emitter.h"

namespace quantjit::jit {

/// Stores the first `count` lanes of consecutive vectors. It may overwrite the vectors.
void store_output(Emitter& e, Mem out, std::span<const Vec> values, const OutputFormat& format,
                  std::size_t count);

/// The generated form of ref::activate.
void activate(Emitter& e, std::span<const Vec> values, const Activation& activation);

}  // namespace quantjit::jit
