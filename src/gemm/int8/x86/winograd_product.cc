#include "base/checks.h"
#include "base/cpu_facts.h"
#include "gemm/int8/x86/products.h"

namespace quantjit::jit {
namespace {

std::size_t cross_term_bytes(const WeightBlock& block) {
  return round_up(block.width * sizeof(std::int32_t), kCacheLine);
}

/// Winograd's cross term: w0 * w2 + w1 * w3 for every four weights.
std::int32_t cross_term(std::span<const std::int8_t> codes) {
  std::int32_t sum = 0;
  for (std::size_t k = 0; k + 2 < codes.size(); ++k) {
    if (k % 4 < 2) sum += codes[k] * codes[k + 2];
  }
  return sum;
}

void cancel_cross_terms(Emitter& e, const SegmentOperands& operands, const Tile& sums) {
  const Emitter::Scope scope(e);
  const std::vector<Vec> columns = e.vecs(sums.vectors);
  const Vec row_term = e.vec();
  for (std::size_t i = 0; i < columns.size(); ++i)
    e.load_ints(columns[i], at(operands.weights) + 4 * i * e.lanes(), 4);
  for (std::size_t row = 0; row < sums.rows(); ++row) {
    e.broadcast(row_term, operands.product_term + row * operands.term_row_bytes,
                FloatType::float32);
    for (std::size_t i = 0; i < columns.size(); ++i) {
      for (const Vec term : {columns[i], row_term})
        e.apply(VecOp::add_ints, sums.row(row)[i], sums.row(row)[i], term);
    }
  }
}

}  // namespace

std::size_t WinogradProduct::block_bytes(const WeightBlock& block) const {
  return cross_term_bytes(block) + WideningProduct::block_bytes(block);
}

void WinogradProduct::pack_column(const WeightBlock& block, std::size_t column,
                                  std::span<const std::int8_t> codes, std::uint8_t* packed) const {
  ref::store(packed, column, -cross_term(codes));
  WideningProduct::pack_column(block, column, codes, packed + cross_term_bytes(block));
}

void WinogradProduct::unpack_column(const WeightBlock& block, std::size_t column,
                                    const std::uint8_t* packed,
                                    std::span<std::int8_t> codes) const {
  WideningProduct::unpack_column(block, column, packed + cross_term_bytes(block), codes);
}

// This reads the codes back from memory, so it also cancels whatever junk pads the last step.
void WinogradProduct::store_product_term(Emitter& e, Gp codes, std::size_t count, Mem term) const {
  X86Emitter& x = as_x86(e);
  const Emitter::Scope scope(x);
  const Vec sum = x.constant(0.0F);
  const Vec terms = x.vec();
  const Gp next = x.gp(codes);
  x.repeat(ceil_div(count, kInt8Step), [&] {
    x.load_bytes(terms, at(next), x.vector_bytes());
    x.assembler().vpsrlq(x.full(terms), x.full(terms), 32);  // Moves a2 and a3 onto a0 and a1.
    x.assembler().vpmaddwd(x.full(terms), x.full(terms), X86Emitter::native(at(next)));
    x.apply(VecOp::sub_ints, sum, sum, terms);
    x.add(next, kInt8Step * format().code_bytes);
  });
  x.reduce(VecOp::add_ints, sum);
  x.store(term, sum, FloatType::float32, 1);
}

void WinogradProduct::add_segment(Emitter& e, const SegmentOperands& operands,
                                  const Tile& sums) const {
  cancel_cross_terms(e, operands, sums);
  e.add(operands.weights, cross_term_bytes(operands.block));
  WideningProduct::add_segment(e, operands, sums);
}

// Side 0 is the pair (a0, a1) or (w0, w1) of the formula, and side 1 is (a2, a3) or (w2, w3).
void WinogradProduct::add_step(Emitter& e, const SegmentOperands& operands,
                               const Tile& sums) const {
  X86Emitter& x = as_x86(e);
  const std::array columns = {x.vecs(sums.vectors), x.vecs(sums.vectors)};
  const std::array factors = {x.vecs(sums.vectors), x.vecs(sums.vectors)};
  const std::vector<Vec>& products = factors[0];
  for (std::size_t pair = 0; pair < kInt8Step / 2; pair += 2) {
    for (const std::size_t side : {0U, 1U}) load_pair(x, operands, pair + side, columns[side]);
    for (std::size_t row = 0; row < sums.rows(); ++row) {
      for (const std::size_t side : {0U, 1U}) {
        const Vec input = factors[side].back();  // The loop below overwrites this one last.
        broadcast_codes(x, input, operands, row, pair + side);
        for (std::size_t i = 0; i < sums.vectors; ++i)
          x.assembler().vpaddw(x.full(factors[side][i]), x.full(input),
                               x.full(columns[1 - side][i]));
      }
      for (std::size_t i = 0; i < sums.vectors; ++i)
        x.assembler().vpmaddwd(x.full(products[i]), x.full(factors[0][i]), x.full(factors[1][i]));
      for (std::size_t i = 0; i < sums.vectors; ++i)
        x.apply(VecOp::add_ints, sums.row(row)[i], sums.row(row)[i], products[i]);
    }
  }
}

}  // namespace quantjit::jit
