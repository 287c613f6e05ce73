// Kernels that prepare one row of a linear layer's input.
#pragma once

#include "jit/dot_layout.h"
#include "jit/kernel_cache.h"

namespace quantjit::jit {

struct ActivationArgs {
  const void* in;
  void* out;
  void* terms = nullptr;
  float input_factor = 1;
};

/// Quantizes the row as ref::quantized_linear_row does, into `out` and `terms`.
KernelPtr activation_quantizer(Isa isa, FloatType type, const DotLayout& layout);

/// Copies the row to `out` as fp32.
KernelPtr activation_widener(Isa isa, FloatType type, std::size_t count);

}  // namespace quantjit::jit
