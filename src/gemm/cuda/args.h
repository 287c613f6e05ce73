// What the GPU's products share between the host and the kernels.
#pragma once

#include "cuda/kernel_types.h"

namespace quantjit::gpu {

/// How sums become a [rows, outputs] matrix of results.
struct Results {
  void* out;
  U64 rows;
  U64 stride;
  const float* bias;  ///< Padded by a quad.
  Clamp clamp;
  OutputRule output;
  // The terms of a cross layer, or null.
  const float* x0;
  const float* x;
};

/// A stage of a float tile holds this many steps of the sum. Its inputs' rows are padded, so that
/// adjacent ones start in different banks of the shared memory.
constexpr U32 kFloatDepth = 16;
constexpr U32 kFloatPitch = kFloatDepth + 4;
constexpr U32 kFloatStages = 3;

}  // namespace quantjit::gpu
