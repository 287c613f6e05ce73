// One block's tile of the exact product of the codes, on the tensor cores.
//
// A warp has a grid of 16 x 8 fragments. In each, lane 4r + c holds the sums of rows r and r + 8 in
// columns 2c and 2c + 1. A stage's rows are eight chunks of 16 bytes, and chunk c of row r lies at
// c ^ (r % 8), so that the same chunk of eight rows covers all banks of the shared memory.
#pragma once

#include "cuda/pipeline.cuh"
#include "cuda/reductions.cuh"
#include "gemm/cuda/results.cuh"
#include "linear/cuda/args.h"

namespace quantjit::gpu {

template <class Layer, class Tile>
class CodeTile {
 public:
  QJ_INLINE static void run(const LinearArgs& args) {
    CodeTile tile(args);
    run_pipeline<Tile::kStages, Tile::kUsesWarpGroups>(
        Layer::kPaddedInputs / kCodeDepth,
        [&](U32 step, U32 stage) { tile.fetch(step, stages()[stage]); },
        [&](U32 step, U32 stage) { tile.multiply(step, stages()[stage]); });
    sync_block();
    tile.share_sums();
    sync_block();
    tile.store();
  }

 private:
  static constexpr U32 kColumnTiles = pieces(Layer::kOutputs, Tile::kColumns);
  static constexpr U32 kWarpsAcross = Tile::kColumns / Tile::kWarpColumns;
  static constexpr U32 kThreads = Tile::kRows / Tile::kWarpRows * kWarpsAcross * kWarpSize;
  static constexpr U32 kDown = Tile::kWarpRows / 16;
  static constexpr U32 kAcross = Tile::kWarpColumns / 8;
  static constexpr U32 kChunks = kCodeDepth / 16;
  /// With one segment there are no float sums until the end, which halves a tile's registers.
  static constexpr bool kHasSegments = Layer::kSegments > 1;

  template <U32 kRows>
  using Codes = Array<Array<Vector<U32, 4>, kChunks>, kRows>;
  struct Stage {
    Codes<Tile::kRows> inputs;
    Codes<Tile::kColumns> weights;
  };
  struct Sums {
    Array<Array<U32, Tile::kColumns + kSumPadding>, Tile::kRows> sums;
    Array<InputTerms, Tile::kRows> inputs;
  };

  QJ_INLINE static Array<Stage, Tile::kStages>& stages() {
    return shared_memory<Array<Stage, Tile::kStages>>();
  }

  QJ_INLINE explicit CodeTile(const LinearArgs& args)
      : args_(args),
        first_row_(block_index() / kColumnTiles * Tile::kRows),
        first_column_(block_index() % kColumnTiles * Tile::kColumns),
        last_row_(static_cast<U32>(args.results.rows) - 1),
        own_row_(input_terms(thread_index() % Tile::kRows, 0)) {
    QJ_UNROLL
    for (U32 i = 0; kHasSegments && i < kDown * kAcross; ++i)
      sums_[i / kAcross][i % kAcross] = filled<float, 4>(-0.0F);
  }

  QJ_INLINE static U32 warp_row() { return warp_index() / kWarpsAcross * Tile::kWarpRows; }
  QJ_INLINE static U32 warp_column() { return warp_index() % kWarpsAcross * Tile::kWarpColumns; }
  /// Where element `i` of a fragment lies in the tile.
  QJ_INLINE static U32 row_of(U32 down, U32 i) {
    return warp_row() + 16 * down + lane_index() / 4 + i / 2 * 8;
  }
  QJ_INLINE static U32 column_of(U32 across, U32 i) {
    return warp_column() + 8 * across + lane_index() % 4 * 2 + i % 2;
  }

  /// Rows beyond the matrix repeat its last one.
  template <U32 kRows>
  QJ_INLINE static void fetch_codes(Codes<kRows>& to, const void* matrix, U32 first, U32 last,
                                    U32 step) {
    const U32 chunk = thread_index() % kChunks;
    const U32 offset = step * kCodeDepth + 16 * chunk;
    QJ_UNROLL
    for (U32 i = 0; i < kRows; i += kThreads / kChunks) {
      const U32 row = i + thread_index() / kChunks;
      const U64 start = U64{least(first + row, last)} * Layer::kPaddedInputs;
      start_copy(&to[row][chunk ^ row % 8], &at<U8>(matrix, start + offset));
    }
  }

  QJ_INLINE void fetch(U32 step, Stage& stage) const {
    fetch_codes(stage.inputs, args_.codes, first_row_, last_row_, step);
    fetch_codes(stage.weights, args_.weights, first_column_, Layer::kOutputs - 1, step);
  }

  QJ_INLINE void multiply(U32 step, const Stage& stage) {
    if constexpr (Tile::kUsesWarpGroups) {
      multiply_shared_bytes(products_[0], &stage.inputs[warp_row() / 64 * 64], &stage.weights);
    } else if constexpr (kHasSegments) {
      QJ_NO_UNROLL
      for (U32 depth = 0; depth < kCodeDepth; depth += kMultiplyDepth) {
        const U32 start = step * kCodeDepth + depth;
        if (start >= Layer::kInputs) break;
        multiply_fragments(stage, depth / 16);
        const U32 end = start + kMultiplyDepth;
        if (end % Layer::kSegment == 0 || end >= Layer::kInputs)
          end_segment(start / Layer::kSegment);
      }
    } else {
      QJ_UNROLL
      for (U32 depth = 0; depth < kCodeDepth; depth += kMultiplyDepth)
        multiply_fragments(stage, depth / 16);
    }
  }

  QJ_INLINE void multiply_fragments(const Stage& stage, U32 chunk) {
    const U32 lane = lane_index();
    Array<Array<U32, 4>, kDown> inputs;
    QJ_UNROLL
    for (U32 down = 0; down < kDown; ++down) {
      inputs[down] = load_matrices(
          &stage.inputs[warp_row() + 16 * down + lane % 16][(chunk + lane / 16) ^ lane % 8]);
    }
    QJ_UNROLL
    for (U32 across = 0; across < kAcross; across += 2) {
      const U32 column = warp_column() + 8 * across + lane / 16 * 8 + lane % 8;
      const auto weights = load_matrices(&stage.weights[column][(chunk + lane / 8 % 2) ^ lane % 8]);
      QJ_UNROLL
      for (U32 down = 0; down < kDown; ++down) {
        multiply_bytes(products_[down][across], inputs[down], weights[0], weights[1]);
        multiply_bytes(products_[down][across + 1], inputs[down], weights[2], weights[3]);
      }
    }
  }

  QJ_INLINE InputTerms input_terms(U32 row, U32 segment) const {
    return args_.input_terms[U64{least(first_row_ + row, last_row_)} * Layer::kSegments + segment];
  }
  QJ_INLINE WeightTerms weight_terms(U32 column, U32 segment) const {
    return args_.weight_terms[U64{segment} * Layer::kOutputs +
                              least(first_column_ + column, Layer::kOutputs - 1)];
  }

  QJ_INLINE static float add_segment(float sum, U32 product, const InputTerms& input,
                                     const WeightTerms& weight) {
    product -= input.zero_point * weight.sum;
    if constexpr (Layer::kHasZeroPoints) product -= weight.zero_point * input.centred_sum;
    const auto exact = static_cast<float>(static_cast<int>(product));
    return Layer::kHasWeightGroups ? fused(exact * input.scale, weight.scale, sum)
                                   : fused(exact, input.scale, sum);
  }

  QJ_INLINE void end_segment(U32 segment) {
    Array<InputTerms, 2 * kDown> inputs;
    QJ_UNROLL
    for (U32 i = 0; i < 2 * kDown; ++i) inputs[i] = input_terms(row_of(i / 2, i % 2 * 2), segment);
    QJ_UNROLL
    for (U32 column = 0; column < 2 * kAcross; ++column) {
      const WeightTerms weight = weight_terms(column_of(column / 2, column % 2), segment);
      QJ_UNROLL
      for (U32 row = 0; row < 2 * kDown; ++row) {
        const U32 i = row % 2 * 2 + column % 2;
        float& sum = sums_[row / 2][column / 2][i];
        sum = add_segment(sum, products_[row / 2][column / 2][i], inputs[row], weight);
        products_[row / 2][column / 2][i] = 0;
      }
    }
  }

  /// The sums pass through the shared memory, so that a warp stores whole lines.
  QJ_INLINE void share_sums() const {
    auto& shared = shared_memory<Sums>();
    if (thread_index() < Tile::kRows) shared.inputs[thread_index()] = own_row_;
    QJ_UNROLL
    for (U32 pair = 0; pair < 2 * kDown * kAcross; ++pair) {
      const U32 down = pair / 2 / kAcross;
      const U32 across = pair / 2 % kAcross;
      const U32 i = pair % 2 * 2;
      const auto bits = [&](U32 j) {
        return kHasSegments ? as_bits(sums_[down][across][j]) : products_[down][across][j];
      };
      at<Vector<U32, 2>>(&shared.sums[row_of(down, i)],
                         4 * column_of(across, i)) = {{{bits(i), bits(i + 1)}}};
    }
  }

  QJ_INLINE void store() const {
    constexpr U32 kCount = 4;
    constexpr U32 kRowThreads = Tile::kColumns / kCount;
    const U32 column = thread_index() % kRowThreads * kCount;
    const U32 output = first_column_ + column;
    if (output >= Layer::kOutputs) return;
    Array<WeightTerms, kCount> weights;
    QJ_UNROLL
    for (U32 i = 0; i < kCount; ++i) weights[i] = weight_terms(column + i, 0);
    const auto bias = load_floats<kCount, Floats::float32>(args_.results.bias + output, kCount);
    const U32 count = Layer::kOutputs % kCount == 0 ? kCount : Layer::kOutputs - output;
    const U32 end = least(Tile::kRows, last_row_ + 1 - first_row_);
    const Sums& shared = shared_memory<Sums>();
    QJ_NO_UNROLL
    for (U32 row = thread_index() / kRowThreads; row < end; row += kThreads / kRowThreads) {
      const InputTerms input = shared.inputs[row];
      const auto bits = at<Vector<U32, kCount>>(&shared.sums[row], 4 * column);
      Array<float, kCount> sums;
      QJ_UNROLL
      for (U32 i = 0; i < kCount; ++i) {
        sums[i] = kHasSegments ? as_float(bits[i]) : add_segment(-0.0F, bits[i], input, weights[i]);
        if constexpr (!Layer::kHasWeightGroups) sums[i] *= weights[i].scale;
      }
      store_results<Layer::kOutputs>(args_.results, first_row_ + row, output, count, sums,
                                     input.factor, bias);
    }
  }

  const LinearArgs& args_;
  U32 first_row_;
  U32 first_column_;
  U32 last_row_;
  InputTerms own_row_;  ///< Only the epilogue needs it, but an early load hides its latency.
  Array<Array<Array<U32, 4>, kAcross>, kDown> products_{};
  Array<Array<Array<float, 4>, kAcross>, kDown> sums_;
};

template <class Layer, class Tile>
QJ_INLINE void multiply_codes(const LinearArgs& args) {
  CodeTile<Layer, Tile>::run(args);
}

}  // namespace quantjit::gpu
