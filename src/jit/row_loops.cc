#include "jit/row_loops.h"

#include <bit>

#include "base/checks.h"

namespace quantjit::jit {
namespace {

constexpr std::size_t kBlockVectors = 4;

RowRange start_range(Emitter& e, Vec first) {
  const RowRange range{e.vec(), e.vec(), e.constant(-0.0F)};
  e.copy(range.min, first);
  e.copy(range.max, first);
  return range;
}

}  // namespace

RowRange find_range(Emitter& e, const FloatRow& row) {
  const std::size_t size = size_of(row.type);
  const RowRange range{e.vec(), e.vec(), e.constant(-0.0F)};
  const Emitter::Scope scope(e);
  const Vec values = e.vec();
  const Vec minus_zero = e.constant(-0.0F);
  e.broadcast(range.min, at(row.data), row.type);
  e.copy(range.max, range.min);
  // Two sets of results halve the chains of dependent instructions.
  const bool is_long = row.count >= kBlockVectors * e.lanes();
  const RowRange second = is_long ? start_range(e, range.min) : range;
  const auto take = [&](const RowRange& into) {
    e.apply(VecOp::min, into.min, into.min, values);
    e.apply(VecOp::max, into.max, into.max, values);
    e.fma(into.probe, values, minus_zero, into.probe);
  };
  const auto take_vector = [&](Mem mem, std::size_t number) {
    e.load(values, mem, row.type, e.lanes());
    take(number % 2 == 0 ? range : second);
  };

  const std::size_t vector_bytes = e.lanes() * size;
  const Gp next = e.gp(row.data);
  e.repeat(row.count / e.lanes() / kBlockVectors, [&] {
    for (std::size_t i = 0; i < kBlockVectors; ++i) take_vector(at(next) + i * vector_bytes, i);
    e.add(next, kBlockVectors * vector_bytes);
  });
  for (std::size_t i = 0; i < row.count / e.lanes() % kBlockVectors; ++i) {
    take_vector(at(next) + i * vector_bytes, i);
  }
  // Seeing a value twice does no harm, so a tail needs no mask.
  if (row.count < e.lanes()) {
    for (std::size_t i = 0; i < row.count; ++i) {
      e.broadcast(values, at(row.data) + i * size, row.type);
      take(range);
    }
  } else if (row.count % e.lanes() != 0) {
    take_vector(at(row.data) + (row.count * size - vector_bytes), 1);
  }

  const auto finish = [&](VecOp op, Vec result, Vec other) {
    if (is_long) e.apply(op, result, result, other);
    if (row.count >= e.lanes()) e.reduce(op, result);
  };
  finish(VecOp::min, range.min, second.min);
  finish(VecOp::max, range.max, second.max);
  finish(VecOp::add, range.probe, second.probe);
  return range;
}

void for_blocks(Emitter& e, const FloatRow& row, Mem out, std::size_t out_bits,
                const std::function<void(std::span<const Vec>, std::size_t, Mem)>& use) {
  const Emitter::Scope scope(e);
  const Gp from = e.gp(row.data);
  const Gp to = e.gp();
  e.address(to, out);
  e.for_pieces(row.count, kBlockVectors * e.lanes(), [&](std::size_t count) {
    const std::vector<Vec> values = e.vecs(ceil_div(count, e.lanes()));
    for (std::size_t first = 0; first < count; first += e.lanes()) {
      e.load(values[first / e.lanes()], at(from) + first * size_of(row.type), row.type,
             std::min(e.lanes(), count - first));
    }
    use(values, count, at(to));
    e.add(from, count * size_of(row.type));
    e.add(to, count * out_bits / 8);
  });
}

void jump_unless_below(Emitter& e, Vec value, float limit, Label target) {
  const Emitter::Scope scope(e);
  const Gp bits = e.gp();
  e.first_lane(bits, value);
  e.apply(IntOp::bit_and, bits, 0x7fffffff);
  e.jump_if(bits, Cond::above_equal, std::bit_cast<std::uint32_t>(limit), target);
}

}  // namespace quantjit::jit
