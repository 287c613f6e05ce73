#pragma once

#include "cuda/values.cuh"
#include "interaction/cuda/args.h"

namespace quantjit::gpu {

/// A thread has every eighth feature of each band, and so 4 x 4 pairs.
template <class Layer>
class PairTile {
 public:
  QJ_INLINE static void run(const InteractionArgs& args) {
    PairTile tile(args);
    if (tile.left_ > tile.right_) return;
    if (Layer::kPrepended != 0 && tile.right_ == 0) tile.copy_first_feature();
    QJ_NO_UNROLL
    for (U32 start = 0; start < Layer::kDim; start += kPairDepth) tile.multiply(start);
    tile.store();
  }

 private:
  static constexpr U32 kBands = pieces(Layer::kFeatures, kBandFeatures);
  static constexpr U32 kQuads = kPairDepth / 4;
  using Band = Array<Array<Quad, kPairPitch / 4>, kBandFeatures>;

  QJ_INLINE explicit PairTile(const InteractionArgs& args)
      : args_(args),
        sample_(block_index() / (kBands * kBands)),
        left_(block_index() / kBands % kBands * kBandFeatures),
        right_(block_index() % kBands * kBandFeatures) {}

  QJ_INLINE const float* feature(U32 i) const {
    if (i == 0) return args_.first + sample_ * args_.first_stride;
    return args_.others + sample_ * args_.others_stride + (i - 1) * Layer::kDim;
  }
  QJ_INLINE float* out() const { return args_.out + sample_ * args_.out_stride; }

  QJ_INLINE void copy_first_feature() const {
    for (U32 i = thread_index(); i < Layer::kDim; i += kPairThreads) out()[i] = feature(0)[i];
  }

  QJ_INLINE void fetch(Band& band, U32 first, U32 start) const {
    const U32 quad = thread_index() % kQuads;
    const U32 depth = start + 4 * quad;
    if (depth >= Layer::kDim) return;
    QJ_UNROLL
    for (U32 i = 0; i < kBandFeatures; i += kPairThreads / kQuads) {
      const U32 row = i + thread_index() / kQuads;
      const float* values = feature(least(first + row, Layer::kFeatures - 1)) + depth;
      band[row][quad] = {load_floats<4, Floats::float32>(values, Layer::kDim - depth)};
    }
  }

  QJ_INLINE void multiply(U32 start) {
    auto& bands = shared_memory<Array<Band, 2>>();
    const U32 second = left_ == right_ ? 0 : 1;
    fetch(bands[0], left_, start);
    if (second != 0) fetch(bands[1], right_, start);
    sync_block();
    const U32 depth = least(kPairDepth, Layer::kDim - start);
    for (U32 quad = 0; quad < depth / 4; ++quad) multiply_quads<4>(bands[0], bands[second], quad);
    if (depth % 4 != 0) multiply_quads<Layer::kDim % 4>(bands[0], bands[second], depth / 4);
    sync_block();
  }

  /// With a single band, the pairs below its diagonal of 8 x 8 squares are never wanted.
  QJ_INLINE static constexpr bool is_wanted(U32 pair) { return kBands > 1 || pair / 4 <= pair % 4; }

  template <U32 kCount>
  QJ_INLINE void multiply_quads(const Band& left, const Band& right, U32 quad) {
    Array<Quad, 4> rows;
    Array<Quad, 4> columns;
    QJ_UNROLL
    for (U32 i = 0; i < 4; ++i) {
      rows[i] = left[thread_index() / 8 + 8 * i][quad];
      columns[i] = right[thread_index() % 8 + 8 * i][quad];
    }
    QJ_UNROLL
    for (U32 i = 0; i != 16 * kCount; ++i) {
      const U32 pair = i % 16;
      if (is_wanted(pair))
        sums_[pair] = fused(rows[pair / 4][i / 16], columns[pair % 4][i / 16], sums_[pair]);
    }
  }

  QJ_INLINE void store() const {
    QJ_UNROLL
    for (U32 pair = 0; pair < 16; ++pair) {
      const U32 i = left_ + thread_index() / 8 + pair / 4 * 8;
      const U32 j = right_ + thread_index() % 8 + pair % 4 * 8;
      const U32 pairs_before = i * (2 * Layer::kFeatures - i - 1) / 2;
      if (is_wanted(pair) && i < j && j < Layer::kFeatures)
        out()[Layer::kPrepended + pairs_before + (j - i - 1)] = sums_[pair];
    }
  }

  const InteractionArgs& args_;
  U64 sample_;
  U32 left_;  ///< The first feature of each band.
  U32 right_;
  Array<float, 16> sums_{};
};

}  // namespace quantjit::gpu
