#include "gemm/int8/x86/products.h"

namespace quantjit::jit {
namespace {

void load_byte_weights(X86Emitter& x, Vec dst, Mem weights, unsigned bits, bool is_high_half) {
  x.load_bytes(dst, weights, x.vector_bytes());
  if (bits == 4 && !is_high_half) x.assembler().vpslld(x.full(dst), x.full(dst), 4);
  if (bits == 4) x.assembler().vandps(x.full(dst), x.full(dst), x.table(0xf0f0f0f0));
}

}  // namespace

void VnniProduct::store_activations(Emitter& e, Mem codes, std::span<const Vec> values) const {
  e.store_codes(codes, values, 8, values.size() * e.lanes());
}

void VnniProduct::add_step(Emitter& e, const SegmentOperands& operands, const Tile& sums) const {
  X86Emitter& x = as_x86(e);
  const std::vector<Vec> columns = x.vecs(sums.vectors);
  const Vec input = x.vec();
  for (std::size_t group = 0; group < kInt8Step / 4; ++group) {
    const Mem weights = at(operands.weights) + group_offset(operands.block, group);
    for (std::size_t i = 0; i < columns.size(); ++i)
      load_byte_weights(x, columns[i], weights + i * x.vector_bytes(), operands.block.bits,
                        group % 2 == 1);
    for (std::size_t row = 0; row < sums.rows(); ++row) {
      broadcast_codes(x, input, operands, row, group);
      for (std::size_t i = 0; i < columns.size(); ++i) {
        if (!x.isa().has(kAvx512)) x.assembler().vex();  // asmjit would choose the EVEX encoding.
        x.assembler().vpdpbusd(x.full(sums.row(row)[i]), x.full(input), x.full(columns[i]));
      }
    }
  }
}

}  // namespace quantjit::jit
