#include "gemm/int8/x86/products.h"

namespace quantjit::jit {

void WideningProduct::store_activations(Emitter& e, Mem codes, std::span<const Vec> values) const {
  X86Emitter& x = as_x86(e);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const x86::Vec value = x.full(values[i]);
    x.floats_to_ints(values[i], values[i]);
    x.assembler().vpmaxsd(value, value, x.table(0U));
    x.assembler().vpminsd(value, value, x.table(255));
    x.narrow(values[i], 4);
    x.store_bytes(codes + 2 * i * x.lanes(), values[i], 2 * x.lanes());
  }
}

void WideningProduct::load_pair(X86Emitter& x, const SegmentOperands& operands, std::size_t pair,
                                std::span<const Vec> columns) const {
  const Mem first = at(operands.weights) + group_offset(operands.block, pair);
  for (std::size_t i = 0; i < columns.size(); ++i)
    x.assembler().vpmovsxbw(x.full(columns[i]), X86Emitter::native(first + 2 * i * x.lanes()));
}

void WideningProduct::add_step(Emitter& e, const SegmentOperands& operands,
                               const Tile& sums) const {
  X86Emitter& x = as_x86(e);
  const std::vector<Vec> columns = x.vecs(sums.vectors);
  const Vec input = x.vec();
  const Vec product = x.vec();
  for (std::size_t pair = 0; pair < kInt8Step / 2; ++pair) {
    load_pair(x, operands, pair, columns);
    for (std::size_t row = 0; row < sums.rows(); ++row) {
      broadcast_codes(x, input, operands, row, pair);
      for (std::size_t i = 0; i < columns.size(); ++i) {
        x.assembler().vpmaddwd(x.full(product), x.full(input), x.full(columns[i]));
        x.apply(VecOp::add_ints, sums.row(row)[i], sums.row(row)[i], product);
      }
    }
  }
}

}  // namespace quantjit::jit
