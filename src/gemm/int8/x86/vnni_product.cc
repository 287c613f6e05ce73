#include "gemm/int8/x86/products.h"

namespace quantjit::jit {
namespace {

constexpr std::uint32_t kHighHalves = 0xf0f0f0f0;
/// Two units that take five cycles each need about this many independent sums to stay busy.
constexpr std::size_t kEnoughSums = 12;

/// Moves one half of each byte into the high half, and clears the low one.
void load_int4(X86Emitter& x, Vec dst, Mem weights, bool is_high_half,
               std::optional<Vec> high_halves) {
  x86::Assembler& as = x.assembler();
  if (is_high_half && high_halves)
    return static_cast<void>(
        as.vandps(x.full(dst), x.full(*high_halves), X86Emitter::native(weights)));
  x.load_bytes(dst, weights, x.vector_bytes());
  if (!is_high_half) as.vpslld(x.full(dst), x.full(dst), 4);
  if (high_halves) {
    as.vandps(x.full(dst), x.full(dst), x.full(*high_halves));
  } else {
    as.vandps(x.full(dst), x.full(dst), x.table(kHighHalves));
  }
}

}  // namespace

void VnniProduct::store_activations(Emitter& e, Mem codes, std::span<const Vec> values) const {
  e.store_codes(codes, values, 8, values.size() * e.lanes());
}

// A small tile has too few sums to hide the instruction's latency. So the groups of a step take
// turns with several copies of the tile, which are added up at the end.
void VnniProduct::add_segment(Emitter& e, const SegmentOperands& operands, const Tile& sums) const {
  X86Emitter& x = as_x86(e);
  const Emitter::Scope scope(x);
  const std::size_t count = sums.sums.size();
  const std::size_t for_operands = sums.vectors + 1;
  std::size_t turns = 1;
  while (turns < kInt8Step / 4 && turns * count < kEnoughSums &&
         (2 * turns - 1) * count + for_operands <= x.free_vecs())
    turns *= 2;
  std::vector<Tile> copies = {sums};
  while (copies.size() < turns) {
    for (const Vec sum : copies.emplace_back(Tile{x.vecs(count), sums.vectors}).sums)
      x.fill(sum, 0.0F);
  }
  std::optional<Vec> high_halves;
  if (operands.block.bits == 4 && x.free_vecs() > for_operands)
    x.fill(high_halves.emplace(x.vec()), std::array{kHighHalves});
  for_each_stride(x, operands, kInt8Step, [&](std::size_t inputs) {
    for (std::size_t group = 0; group < inputs / 4; ++group)
      add_group(x, operands, group, high_halves, copies[group % turns]);
  });
  for (std::size_t i = count; i < turns * count; ++i)
    x.apply(VecOp::add_ints, sums.sums[i % count], sums.sums[i % count],
            copies[i / count].sums[i % count]);
}

void VnniProduct::add_group(X86Emitter& x, const SegmentOperands& operands, std::size_t group,
                            std::optional<Vec> high_halves, const Tile& sums) const {
  const Emitter::Scope scope(x);
  const std::vector<Vec> columns = x.vecs(sums.vectors);
  const Vec input = x.vec();
  for (std::size_t i = 0; i < columns.size(); ++i) {
    const Mem weights =
        at(operands.weights) + group_offset(operands.block, group) + i * x.vector_bytes();
    if (operands.block.bits == 4) {
      load_int4(x, columns[i], weights, group % 2 == 1, high_halves);
    } else {
      x.load_bytes(columns[i], weights, x.vector_bytes());
    }
  }
  for (std::size_t row = 0; row < sums.rows(); ++row) {
    broadcast_codes(x, input, operands, row, group);
    for (std::size_t i = 0; i < columns.size(); ++i) {
      if (!x.isa().has(kAvx512)) x.assembler().vex();  // asmjit would choose the EVEX encoding.
      x.assembler().vpdpbusd(x.full(sums.row(row)[i]), x.full(input), x.full(columns[i]));
    }
  }
}

}  // namespace quantjit::jit
