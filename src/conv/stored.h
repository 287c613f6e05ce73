#pragma once

#include <quantjit/conv2d.h>

#include "gemm/float_product.h"

namespace quantjit {

/// What a plan was made from, for saving it. The bias has one value for each position and output.
FloatWeights stored_weights(const Conv2d& layer);
FloatWeights stored_weights(const LocalConv2d& layer);

}  // namespace quantjit
