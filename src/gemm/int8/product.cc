#include "gemm/int8/product.h"

#include "base/checks.h"
#include "base/cpu_facts.h"
#include "ref/headroom.h"

namespace quantjit::jit {
namespace {

std::size_t weight_bytes(const WeightBlock& block, std::size_t inputs) {
  return round_up(inputs, kInt8Step) * block.width * block.bits / 8;
}

/// Calls `visit(k, offset of its byte, its lowest bit)` for each weight of a column.
template <class Visit>
void for_each_weight(const WeightBlock& block, std::size_t depth, std::size_t column, Visit visit) {
  for (std::size_t group = 0, k = 0; k < block.inputs; ++group) {
    const std::size_t first = (group * block.bits / 8 * block.width + column) * depth;
    for (std::size_t i = 0; i < depth && k < block.inputs; ++i, ++k)
      visit(k, first + i, group * block.bits % 8);
  }
}

}  // namespace

std::size_t Int8Product::block_bytes(const WeightBlock& block) const {
  return weight_bytes(block, block.inputs);
}

void Int8Product::pack_column(const WeightBlock& block, std::size_t column,
                              std::span<const std::int8_t> codes, std::uint8_t* packed) const {
  const int mask = (1 << block.bits) - 1;
  for_each_weight(block, format_.depth, column,
                  [&](std::size_t k, std::size_t byte, std::size_t bit) {
                    packed[byte] |= static_cast<std::uint8_t>((codes[k] & mask) << bit);
                  });
}

void Int8Product::unpack_column(const WeightBlock& block, std::size_t column,
                                const std::uint8_t* packed, std::span<std::int8_t> codes) const {
  const unsigned spare_bits = 8 - block.bits;
  for_each_weight(
      block, format_.depth, column, [&](std::size_t k, std::size_t byte, std::size_t bit) {
        const auto top_aligned = static_cast<std::int8_t>(packed[byte] >> bit << spare_bits);
        codes[k] = static_cast<std::int8_t>(top_aligned >> spare_bits);
      });
}

void Int8Product::for_each_stride(Emitter& e, const SegmentOperands& operands, std::size_t stride,
                                  const std::function<void(std::size_t)>& body) const {
  const auto take = [&](std::size_t inputs) {
    const Emitter::Scope scope(e);
    const std::size_t bytes = weight_bytes(operands.block, inputs);
    body(inputs);
    // The weights are the library's own memory, so prefetching past their end is harmless.
    for (std::size_t i = 0; operands.prefetches_weights && i < bytes; i += kCacheLine)
      e.prefetch(at(operands.weights) + kWeightPrefetchDistance + i);
    if (operands.far_prefetch)
      e.prefetch(at(operands.weights, *operands.far_prefetch, 1), CacheLevel::l2);
    e.add(operands.codes, inputs * format_.code_bytes * format_.row_group);
    e.add(operands.weights, bytes);
  };
  const std::size_t padded = round_up(operands.block.inputs, kInt8Step);
  const std::size_t rest = padded % stride;
  if (padded != rest) {
    const Emitter::Scope scope(e);
    const Gp end = e.gp();
    e.address(end, at(operands.weights) + weight_bytes(operands.block, padded - rest));
    e.hot_loop([&](Label top) {
      take(stride);
      e.jump_if(operands.weights, Cond::below, end, top);
    });
  }
  if (rest != 0) take(rest);
}

void StepwiseProduct::add_segment(Emitter& e, const SegmentOperands& operands,
                                  const Tile& sums) const {
  for_each_stride(e, operands, kInt8Step,
                  [&](std::size_t /*inputs*/) { add_overlapping_step(e, operands, sums); });
}

// A byte dot product takes several cycles, and a small tile has too few sums to hide them. Summing
// each step from zero lets successive steps overlap, and the order cannot change an integer sum.
void StepwiseProduct::add_overlapping_step(Emitter& e, const SegmentOperands& operands,
                                           const Tile& sums) const {
  if (format().code_bytes != 1 || sums.sums.size() >= 8) return add_step(e, operands, sums);
  const Tile step{e.vecs(sums.sums.size()), sums.vectors};
  for (const Vec sum : step.sums) e.fill(sum, 0.0F);
  add_step(e, operands, step);
  for (std::size_t i = 0; i < sums.sums.size(); ++i)
    e.apply(VecOp::add_ints, sums.sums[i], sums.sums[i], step.sums[i]);
}

std::size_t longest_safe_chain(const ref::QuantizedMatrix& weights) {
  const std::size_t inputs = weights.grouping.inputs;
  std::size_t length = ref::kLongestChain;
  for (std::size_t output = 0; output < weights.outputs; ++output) {
    const auto codes = std::span(weights.codes).subspan(output * inputs, inputs);
    // A shorter chain's lanes are parts of a longer one's, so earlier outputs need no second look.
    while (length != 0 && !ref::has_headroom(codes, {length, weights.top_activation})) length /= 2;
  }
  return length;
}

}  // namespace quantjit::jit
