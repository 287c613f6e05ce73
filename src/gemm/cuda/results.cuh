#pragma once

#include "cuda/values.cuh"
#include "gemm/cuda/args.h"

namespace quantjit::gpu {

/// Stores `activation(fma(sum, factor, bias))` for some adjacent columns, of which `count` exist.
template <U32 kOutputs, U32 kCount>
QJ_INLINE void store_results(const Results& results, U64 row, U32 column, U32 count,
                             Array<float, kCount> sums, float factor,
                             const Array<float, kCount>& bias) {
  QJ_UNROLL
  for (U32 i = 0; i < kCount; ++i) sums[i] = fused(sums[i], factor, bias[i]);
  sums = clamped(sums, results.clamp);
  if (results.x0 != nullptr) {
    const auto x0 =
        load_floats<kCount, Floats::float32>(results.x0 + row * kOutputs + column, count);
    const auto x = load_floats<kCount, Floats::float32>(results.x + row * kOutputs + column, count);
    QJ_UNROLL
    for (U32 i = 0; i < kCount; ++i) sums[i] = x0[i] * sums[i] + x[i];
  }
  store_output(results.out, results.output, row * results.stride + column, sums, count);
}

}  // namespace quantjit::gpu
