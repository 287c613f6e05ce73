// The arguments of the dot interaction's kernel. A block takes one sample, and the pairs of two
// bands of its features.
#pragma once

#include "cuda/kernel_types.h"

namespace quantjit::gpu {

constexpr U32 kBandFeatures = 32;
constexpr U32 kPairThreads = 64;
/// How many values of each feature the shared memory holds at a time, and that with padding, which
/// starts adjacent features in different banks.
constexpr U32 kPairDepth = 64;
constexpr U32 kPairPitch = kPairDepth + 4;

/// Strides count elements.
struct InteractionArgs {
  const float* first;
  const float* others;
  U64 first_stride;
  U64 others_stride;
  float* out;
  U64 out_stride;
};

}  // namespace quantjit::gpu
