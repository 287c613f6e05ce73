// The arguments of batch norm's kernels.
#pragma once

#include "cuda/kernel_types.h"

namespace quantjit::gpu {

constexpr U32 kNormThreads = 256;
/// How many vectors of 16 bytes a thread normalizes. It loads them all before it stores one.
constexpr U32 kNormVectors = 4;
/// The order of summation in src/ref/batch_norm.h.
constexpr U32 kValuesPerLane = 1024;
constexpr U32 kSumLanes = 64;

/// A tensor as [outer, channels, inner].
struct NormTensor {
  const void* data;
  U64 outer;
  U64 inner;
};

struct NormalizeArgs {
  NormTensor in;
  U64 reciprocal;  ///< (2^64 - 1) / in.inner
  void* out;
  /// The members of ref::Coefficients as four arrays, each with an element for each channel.
  const float* coefficients;
  Clamp clamp;
};

/// It has the layout of the public Moments.
struct Moments {
  U64 count;
  double mean;
  double squared_deviations;
};

/// For some consecutive blocks of every channel's values.
struct MeasureArgs {
  NormTensor in;
  U64 first_block;
  U32 blocks;
  Moments* by_block;  ///< [blocks, channels]
  Moments* totals;
  Moments* accumulated;  ///< If it is not null, the totals are merged into it.
};

/// A TrainingStep. Any of its arrays may be null.
struct TrainArgs {
  const Moments* moments;
  const float* weight;
  const float* bias;
  float* running_mean;
  float* running_variance;
  double* mean;
  double* inverse_deviation;
  double momentum;
  double eps;
  float* coefficients;
};

}  // namespace quantjit::gpu
