#pragma once

#include <quantjit/conv2d.h>

#include "gemm/float/product.h"

namespace quantjit {

/// What a plan was made from, for saving it. The bias has one value for each position and output.
FloatWeights stored_weights(const Conv2d& layer);
FloatWeights stored_weights(const LocalConv2d& layer);
/// The bias alone, which needs no unpacking.
std::span<const float> stored_bias(const Conv2d& layer);

/// The same layer on another device.
Conv2d on_device(const Conv2d& layer, Device device);
LocalConv2d on_device(const LocalConv2d& layer, Device device);

}  // namespace quantjit
