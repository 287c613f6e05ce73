// The definition of convolution.
#pragma once

#include <cstddef>
#include <span>

#include <quantjit/conv2d.h>

namespace quantjit::ref {

/// One call, whose sizes have been checked.
struct ConvCall {
  const Conv2dShape& shape;
  const Conv2dOptions& options;
  bool is_local;
  std::size_t batch;
  Size2d image;
  Size2d output;
  const float* in;
  float* out;
};

/// Computes the output pixel of this number, counting over the whole batch. Taps that fall on the
/// padding are left out. Local filters have `weights` and `bias` for each position.
void convolve_pixel(const ConvCall& call, std::span<const float> weights,
                    std::span<const float> bias, std::size_t pixel);

}  // namespace quantjit::ref
