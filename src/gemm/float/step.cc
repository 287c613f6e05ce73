#include "gemm/float/step.h"

namespace quantjit::jit {
namespace {

/// One row of weights stays in registers, and each input is broadcast from memory to meet it.
void multiply_by_broadcasts(Emitter& e, const Tile& sums, std::span<const Mem> inputs, Mem weights,
                            FloatType weight_type, std::size_t depth) {
  const std::vector<Vec> columns = e.vecs(sums.vectors);
  const Vec input = e.vec();
  for (std::size_t k = 0; k < depth; ++k) {
    for (const Vec column : columns) {
      e.load(column, weights, weight_type, e.lanes());
      weights = weights + e.lanes() * size_of(weight_type);
    }
    for (std::size_t row = 0; row < sums.rows(); ++row) {
      e.broadcast(input, inputs[row] + k * sizeof(float), FloatType::float32);
      for (std::size_t i = 0; i < columns.size(); ++i)
        e.fma(sums.row(row)[i], input, columns[i], sums.row(row)[i]);
    }
  }
}

/// Each row's inputs stay in one register, and the weights are multiplied by its lanes in turn.
void multiply_by_lanes(Emitter& e, const Tile& sums, std::span<const Mem> inputs, Mem weights,
                       FloatType weight_type, std::size_t depth) {
  const std::vector<Vec> rows = e.vecs(sums.rows());
  const std::vector<Vec> columns = e.vecs(2);  // They alternate, so that a load need not wait.
  for (std::size_t row = 0; row < rows.size(); ++row)
    e.load(rows[row], inputs[row], FloatType::float32, depth);
  for (std::size_t i = 0; i < depth * sums.vectors; ++i) {
    e.load(columns[i % 2], weights + i * e.lanes() * size_of(weight_type), weight_type, e.lanes());
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const Vec sum = sums.row(row)[i % sums.vectors];
      e.fma(sum, columns[i % 2], Vec{rows[row].id, i / sums.vectors}, sum);
    }
  }
}

}  // namespace

void add_outer_products(Emitter& e, const Tile& sums, std::span<const Mem> inputs, Mem weights,
                        FloatType weight_type, std::size_t depth) {
  const Emitter::Scope scope(e);
  const auto multiply = e.multiplies_by_lane() ? multiply_by_lanes : multiply_by_broadcasts;
  multiply(e, sums, inputs, weights, weight_type, depth);
}

}  // namespace quantjit::jit
