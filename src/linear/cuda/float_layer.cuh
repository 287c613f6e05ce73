// The kernel of a layer with float weights.
#pragma once

#include "gemm/cuda/float_tile.cuh"
#include "linear/cuda/args.h"

namespace quantjit::gpu {

template <class Layer>
struct LinearInputs {
  using Row = const U8*;

  QJ_INLINE Row row(U64 number, U32 /*group*/) const {
    return static_cast<const U8*>(in.data) + number * in.stride_bytes;
  }
  QJ_INLINE bool has_quads() const {
    return Layer::kDepth % 4 == 0 && in.type == Floats::float32 && is_aligned(in.data, 16) &&
           in.stride_bytes % 16 == 0;
  }
  QJ_INLINE const float* quad(Row values, U32 step) const {
    return &at<float>(values, sizeof(float) * step);
  }
  QJ_INLINE float value(Row values, U32 step) const { return load_float(values, in.type, step); }

  InputMatrix in;
};

template <class Layer, class Tile>
QJ_INLINE void multiply_floats(const LinearArgs& args) {
  FloatTile<Layer, Tile, LinearInputs<Layer>>::run(
      {args.in}, static_cast<const float*>(args.weights), args.input_factor, args.results);
}

}  // namespace quantjit::gpu
