// The last step of a kernel: the generated form of ref::store_output.
#pragma once

#include <span>
#include <string>

#include <quantjit/types.h>

#include "jit/emitter.h"

namespace quantjit::jit {

/// Stores the first `count` lanes of consecutive vectors, which do not survive.
void store_output(Emitter& e, Mem out, std::span<const Vec> values, const OutputFormat& format,
                  std::size_t count);

/// The generated form of ref::activate.
void activate(Emitter& e, std::span<const Vec> values, const Activation& activation);

/// For kernel names.
std::string activation_name(const Activation& activation);
std::string output_name(const OutputFormat& format);

}  // namespace quantjit::jit
