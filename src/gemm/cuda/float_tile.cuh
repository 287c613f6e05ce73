// One block's tile of a product of fp32 inputs and weights. Each sum is a single chain of fused
// multiply-adds in the reference's order, so the tensor cores cannot be used, and a sum cannot be
// divided among threads.
//
// `Layer` gives kDepth, kGroups and kOutputs. The weights are [group, depth, outputs of the group],
// with the depth padded by -0 and the outputs to whole quads. The inputs beyond the depth are +0,
// and adding the product, -0, changes no sum.
//
// `Inputs` presents the inputs as a matrix:
//     Row row(U64 number, U32 group)       whatever is worth working out once for a row
//     bool has_quads()                     whether each four steps are adjacent, aligned floats
//     const float* quad(Row, U32 step)     where those are, or null for zeros
//     float value(Row, U32 step)           a single one
#pragma once

#include "cuda/pipeline.cuh"
#include "gemm/cuda/results.cuh"

namespace quantjit::gpu {

template <class Layer, class Tile, class Inputs>
class FloatTile {
 public:
  QJ_INLINE static void run(const Inputs& inputs, const float* weights, float factor,
                            const Results& results) {
    FloatTile tile(inputs, weights, results.rows);
    run_pipeline<kFloatStages>(
        kSteps, [&](U32 step, U32 stage) { tile.fetch(step, stages()[stage]); },
        [&](U32 /*step*/, U32 stage) { tile.multiply(stages()[stage]); });
    tile.store(factor, results);
  }

 private:
  static constexpr U32 kSteps = pieces(Layer::kDepth, kFloatDepth);
  static constexpr U32 kGroupOutputs = Layer::kOutputs / Layer::kGroups;
  static constexpr U32 kWeightPitch = 4 * pieces(kGroupOutputs, 4);
  static constexpr U32 kColumnTiles = pieces(kGroupOutputs, Tile::kColumns);

  // A thread has every kDown-th row and every kAcross-th quad of columns.
  static constexpr U32 kQuads = Tile::kThreadColumns / 4;
  static constexpr U32 kAcross = Tile::kColumns / Tile::kThreadColumns;
  static constexpr U32 kDown = Tile::kRows / Tile::kThreadRows;
  static constexpr U32 kThreads = kAcross * kDown;
  // It fetches one quad of every kFetchDown-th row of the inputs.
  static constexpr U32 kStepQuads = kFloatDepth / 4;
  static constexpr U32 kFetchDown = kThreads / kStepQuads;
  static constexpr U32 kFetchedRows = Tile::kRows / kFetchDown;

  struct Stage {
    Array<Array<Quad, kFloatPitch / 4>, Tile::kRows> inputs;
    Array<Array<Quad, Tile::kColumns / 4>, kFloatDepth> weights;
  };

  QJ_INLINE static Array<Stage, kFloatStages>& stages() {
    return shared_memory<Array<Stage, kFloatStages>>();
  }

  QJ_INLINE FloatTile(const Inputs& inputs, const float* weights, U64 rows)
      : inputs_(inputs),
        group_(block_index() / kColumnTiles % Layer::kGroups),
        first_column_(block_index() % kColumnTiles * Tile::kColumns),
        first_row_(U64{block_index() / (kColumnTiles * Layer::kGroups)} * Tile::kRows),
        weights_(weights + U64{group_} * kSteps * kFloatDepth * kWeightPitch) {
    QJ_UNROLL
    for (U32 i = 0; i < kFetchedRows; ++i) {
      const U64 row = first_row_ + thread_index() / kStepQuads + U64{i} * kFetchDown;
      fetched_[i] = inputs.row(least(row, rows - 1), group_);
    }
  }

  QJ_INLINE void fetch(U32 step, Stage& stage) const {
    const U32 quad = thread_index() % kStepQuads;
    const U32 depth = step * kFloatDepth + 4 * quad;
    QJ_UNROLL
    for (U32 i = 0; i < kFetchedRows; ++i)
      fetch_inputs(fetched_[i], depth,
                   stage.inputs[thread_index() / kStepQuads + i * kFetchDown][quad]);
    constexpr U32 kRowQuads = Tile::kColumns / 4;
    const U32 column = least(first_column_ + thread_index() % kRowQuads * 4, kWeightPitch - 4);
    const float* from = weights_ + U64{step} * kFloatDepth * kWeightPitch + column;
    QJ_UNROLL
    for (U32 i = 0; i < kFloatDepth; i += kThreads / kRowQuads) {
      const U32 row = i + thread_index() / kRowQuads;
      start_copy(&stage.weights[row][thread_index() % kRowQuads], from + U64{row} * kWeightPitch);
    }
  }

  QJ_INLINE void fetch_inputs(const typename Inputs::Row& row, U32 depth, Quad& to) const {
    constexpr bool kIsWhole = Layer::kDepth % kFloatDepth == 0;
    if (inputs_.has_quads()) {
      const float* from = kIsWhole || depth < Layer::kDepth ? inputs_.quad(row, depth) : nullptr;
      return start_copy(&to, from != nullptr ? from : weights_, from != nullptr);
    }
    Quad values;
    QJ_UNROLL
    for (U32 i = 0; i < 4; ++i)
      values[i] = kIsWhole || depth + i < Layer::kDepth ? inputs_.value(row, depth + i) : 0;
    to = values;
  }

  QJ_INLINE void multiply(const Stage& stage) {
    QJ_UNROLL
    for (U32 quad = 0; quad < kStepQuads; ++quad) {
      Array<Quad, Tile::kThreadRows> inputs;
      QJ_UNROLL
      for (U32 row = 0; row < Tile::kThreadRows; ++row)
        inputs[row] = stage.inputs[thread_index() / kAcross + row * kDown][quad];
      QJ_UNROLL
      for (U32 i = 0; i < 4 * kQuads; ++i) {
        const U32 depth = i / kQuads;
        const Quad weights =
            stage.weights[4 * quad + depth][thread_index() % kAcross + i % kQuads * kAcross];
        QJ_UNROLL
        for (U32 j = 0; j < 4 * Tile::kThreadRows; ++j) {
          float& sum = sums_[i % kQuads][j / 4][j % 4];
          sum = fused(inputs[j / 4][depth], weights[j % 4], sum);
        }
      }
    }
  }

  /// The sums pass through a thread's own slots of the shared memory, so that the loop over its
  /// rows need not be unrolled. That halves the time that the kernel takes to compile.
  QJ_INLINE void store(float factor, const Results& results) const {
    auto& slots = shared_memory<Array<Array<Quad, kThreads>, Tile::kThreadRows>>();
    static_assert(sizeof(slots) <= sizeof(stages()));
    sync_block();
    QJ_UNROLL
    for (U32 quad = 0; quad < kQuads; ++quad) {
      const U32 column = first_column_ + 4 * (thread_index() % kAcross + quad * kAcross);
      if (column >= kGroupOutputs) break;
      QJ_UNROLL
      for (U32 i = 0; i < Tile::kThreadRows; ++i) slots[i][thread_index()] = {sums_[quad][i]};
      const U32 output = group_ * kGroupOutputs + column;
      const auto bias = load_floats<4, Floats::float32>(results.bias + output, 4);
      const U32 count = kGroupOutputs % 4 == 0 ? 4 : kGroupOutputs - column;
      QJ_NO_UNROLL
      for (U32 i = 0; i < Tile::kThreadRows; ++i) {
        const U64 row = first_row_ + thread_index() / kAcross + U64{i} * kDown;
        if (row >= results.rows) break;
        const Quad sums = slots[i][thread_index()];
        store_results<Layer::kOutputs>(results, row, output, count, sums, factor, bias);
      }
    }
  }

  const Inputs& inputs_;
  U32 group_;
  U32 first_column_;  ///< Within the group.
  U64 first_row_;
  const float* weights_;
  Array<typename Inputs::Row, kFetchedRows> fetched_;
  Array<Array<Array<float, 4>, Tile::kThreadRows>, kQuads> sums_{};
};

}  // namespace quantjit::gpu
