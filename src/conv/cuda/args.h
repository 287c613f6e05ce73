// The arguments of the convolution kernels.
//
// The steps of a sum are in the reference's order: by block of channels, then by tap, then by
// channel. The steps of one block and one tap are a chain.
#pragma once

#include "gemm/cuda/args.h"

namespace quantjit::gpu {

constexpr U32 kChainChannels = 64;
constexpr U32 kDirectThreads = 256;
/// For how many images a block applies local filters that it has fetched, if the batch has several.
constexpr U32 kLocalImages = 4;

struct ConvArgs {
  const float* in;
  U32 height;
  U32 width;
  U32 out_height;
  U32 out_width;
  U64 batch;
  const float* weights;
  Results results;  ///< It has a row for each pixel.
};

}  // namespace quantjit::gpu
