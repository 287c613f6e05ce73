// Turns a convolution into tiles for FloatProduct.
#pragma once

#include "gemm/float/product.h"
#include "ref/conv2d.h"

namespace quantjit {

void run_shared_filters(const FloatProduct& product, const ref::ConvCall& call, Executor* executor);
void run_local_filters(const FloatProduct& product, const ref::ConvCall& call, Executor* executor);

}  // namespace quantjit
