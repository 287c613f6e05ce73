// The arguments of the linear layer's kernels. With integer weights, one kernel quantizes the
// inputs into the scratch memory, and a second multiplies the codes.
//
// Both sides' codes are row-major, with rows padded to a multiple of kCodeDepth. The weights'
// padding is zero. The tensor cores sum the plain codes a and w of a segment of n inputs, and the
// zero points za and zw are taken out afterwards. That may wrap, but the result fits in int32:
//
//     sum((a - za) * (w - zw)) = sum(a * w) - za * sum(w) - zw * (sum(a) - n * za)
#pragma once

#include "gemm/cuda/args.h"

namespace quantjit::gpu {

/// The bytes of each row that a stage of a tile holds, and that one tensor-core operation takes.
constexpr U32 kCodeDepth = 128;
constexpr U32 kMultiplyDepth = 32;
/// How many adjacent values a thread quantizes at a time.
constexpr U32 kQuantizedAtOnce = 8;
/// The rows of a tile's sums are padded by this in the shared memory, to spread them over its
/// banks.
constexpr U32 kSumPadding = 8;

struct alignas(16) InputTerms {
  float scale;
  U32 zero_point;
  U32 centred_sum;  ///< sum(a) - n * za, or 0 if the weights have no zero points.
  float factor;     ///< The epilogue's. It is NaN for a row that is not finite.
};

struct alignas(16) WeightTerms {
  float scale;
  U32 zero_point;
  U32 sum;
};

struct InputMatrix {
  const void* data;
  U64 stride_bytes;
  Floats type;
};

struct LinearArgs {
  InputMatrix in;
  float input_factor;
  float top_code;
  U8* codes;
  InputTerms* input_terms;  ///< [rows, segments]
  const void* weights;
  const WeightTerms* weight_terms;  ///< [segments, outputs]
  Results results;
};

}  // namespace quantjit::gpu
