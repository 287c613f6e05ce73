#include "base/cpu_facts.h"
#include "gemm/int8/x86/products.h"

namespace quantjit::jit {
namespace {

/// Vectors of weights, each in a register or still in memory.
using Weights = std::vector<asmjit::Operand>;

/// Loads as many of `count` consecutive vectors as there are registers for. The others are read by
/// each multiplication, and so are all that only one row uses.
Weights load_weights(X86Emitter& x, Mem first, std::size_t count, std::size_t rows) {
  Weights weights;
  for (std::size_t i = 0; i < count; ++i) {
    const Mem mem = first + i * x.vector_bytes();
    if (rows == 1 || x.free_vecs() == 0) {
      weights.emplace_back(X86Emitter::native(mem));
    } else {
      const Vec vector = x.vec();
      x.load_bytes(vector, mem, x.vector_bytes());
      weights.emplace_back(x.full(vector));
    }
  }
  return weights;
}

/// The two registers that a row's multiplications work in.
struct Temporaries {
  Vec input;
  Vec product;
};

/// The constants that turn a half of each byte into a signed byte.
class Int4Unpacker {
 public:
  Int4Unpacker(X86Emitter& x, Vec mask, Vec values) : x_(x), mask_(mask), values_(values) {
    x.fill(mask, std::array{0x0f0f0f0fU});
    x.fill(values, std::array{0x03020100U, 0x07060504U, 0xfbfaf9f8U, 0xfffefdfcU});
  }

  Weights load(Mem first, std::size_t count, bool is_high_half) const {
    x86::Assembler& as = x_.assembler();
    Weights weights;
    for (const Vec vector : x_.vecs(count)) {
      const Mem mem = first + weights.size() * x_.vector_bytes();
      const x86::Vec bytes = x_.full(vector);
      if (is_high_half) {
        x_.load_bytes(vector, mem, x_.vector_bytes());
        as.vpsrlw(bytes, bytes, 4);
        as.vandps(bytes, x_.full(mask_), bytes);
      } else {
        as.vandps(bytes, x_.full(mask_), X86Emitter::native(mem));
      }
      as.vpshufb(bytes, x_.full(values_), bytes);
      weights.emplace_back(bytes);
    }
    return weights;
  }

 private:
  X86Emitter& x_;
  Vec mask_;
  Vec values_;
};

/// Multiplies the activations in `spare.input` by the weights. The products start the chains, or
/// are added to them.
void extend_chains(X86Emitter& x, const Temporaries& spare,
                   std::span<const asmjit::Operand> weights, std::span<const Vec> chains,
                   bool is_start) {
  for (std::size_t i = 0; i < chains.size(); ++i) {
    const x86::Vec chain = x.full(chains[i]);
    const x86::Vec product = is_start ? chain : x.full(spare.product);
    x.assembler().emit(x86::Inst::kIdVpmaddubsw, product, x.full(spare.input), weights[i]);
    if (!is_start) x.assembler().vpaddw(chain, chain, product);
  }
}

/// Adds each column's two lanes to its int32 sum. It overwrites the chains.
void add_chains(X86Emitter& x, std::span<const Vec> chains, Vec ones, std::span<const Vec> sums) {
  for (std::size_t i = 0; i < chains.size(); ++i) {
    x.assembler().vpmaddwd(x.full(chains[i]), x.full(chains[i]), x.full(ones));
    x.apply(VecOp::add_ints, sums[i], sums[i], chains[i]);
  }
}

/// The same for sums in memory. Each chain's register is left holding its new sum.
void add_chains(X86Emitter& x, std::span<const Vec> chains, Vec ones, Mem sums) {
  for (std::size_t i = 0; i < chains.size(); ++i) {
    const Mem sum = sums + i * x.vector_bytes();
    x.assembler().vpmaddwd(x.full(chains[i]), x.full(chains[i]), x.full(ones));
    x.assembler().vpaddd(x.full(chains[i]), x.full(chains[i]), X86Emitter::native(sum));
    x.store_bytes(sum, chains[i], x.vector_bytes());
  }
}

/// Stores the sums on the stack, where none straddles two cache lines.
Mem spill(X86Emitter& x, std::span<const Vec> sums) {
  const Gp start = x.gp();
  x.address(start, x.spill_area() + (kCacheLine - 1));
  x.apply(IntOp::bit_and, start, -std::int64_t{kCacheLine});
  for (std::size_t i = 0; i < sums.size(); ++i)
    x.store_bytes(at(start) + i * x.vector_bytes(), sums[i], x.vector_bytes());
  return at(start);
}

Vec word_ones(X86Emitter& x) {
  const Vec ones = x.vec();
  x.fill(ones, std::array{0x00010001U});
  return ones;
}

}  // namespace

void ChainProduct::store_activations(Emitter& e, Mem codes, std::span<const Vec> values) const {
  e.store_codes(codes, values, 8, values.size() * e.lanes());
}

void ChainProduct::add_segment(Emitter& e, const SegmentOperands& operands,
                               const Tile& sums) const {
  X86Emitter& x = as_x86(e);
  const Emitter::Scope scope(x);
  const Vec ones = word_ones(x);
  for_each_stride(x, operands, kInt8Step, [&](std::size_t inputs) {
    for (std::size_t group = 0; group < inputs / ref::kChainGroup; group += length_)
      add_chain(x, operands, group, ones, sums);
  });
}

void ChainProduct::add_chain(X86Emitter& x, const SegmentOperands& operands,
                             std::size_t first_group, Vec ones, const Tile& sums) const {
  const Emitter::Scope scope(x);
  const std::vector<Vec> chains = x.vecs(sums.vectors);
  const Temporaries spare{x.vec(), x.vec()};
  const Weights weights =
      load_weights(x, at(operands.weights) + group_offset(operands.block, first_group),
                   length_ * sums.vectors, sums.rows());
  for (std::size_t row = 0; row < sums.rows(); ++row) {
    for (std::size_t i = 0; i < length_; ++i) {
      broadcast_codes(x, spare.input, operands, row, first_group + i);
      extend_chains(x, spare, std::span(weights).subspan(i * sums.vectors), chains, i == 0);
    }
    add_chains(x, chains, ones, sums.row(row));
  }
}

void Int4ChainProduct::store_activations(Emitter& e, Mem codes, std::span<const Vec> values) const {
  e.store_codes(codes, values, 8, values.size() * e.lanes());
}

void Int4ChainProduct::add_segment(Emitter& e, const SegmentOperands& operands,
                                   const Tile& sums) const {
  X86Emitter& x = as_x86(e);
  const Emitter::Scope scope(x);
  const bool has_room_for_both = x.free_vecs() >= sums.sums.size() + sums.vectors + 2;
  const Tile chains = has_room_for_both ? Tile{x.vecs(sums.sums.size()), sums.vectors} : sums;
  const Mem spilled = has_room_for_both ? Mem{} : spill(x, sums.sums);
  for_each_stride(x, operands, kLength * ref::kChainGroup, [&](std::size_t inputs) {
    sum_chains(x, operands, inputs / ref::kChainGroup, chains);
    if (has_room_for_both) {
      add_chains(x, chains.sums, word_ones(x), sums.sums);
    } else {
      add_chains(x, chains.sums, word_ones(x), spilled);
    }
  });
}

void Int4ChainProduct::sum_chains(X86Emitter& x, const SegmentOperands& operands,
                                  std::size_t groups, const Tile& chains) const {
  const Emitter::Scope scope(x);
  const Temporaries spare{x.vec(), x.vec()};
  // A large tile leaves no registers for the constants, so they borrow the temporaries each time.
  std::optional<Int4Unpacker> kept;
  if (x.free_vecs() >= chains.vectors + 2) {
    const std::vector<Vec> constants = x.vecs(2);
    kept.emplace(x, constants[0], constants[1]);
  }
  for (std::size_t group = 0; group < groups; ++group) {
    const Emitter::Scope group_scope(x);
    const Mem first = at(operands.weights) + group_offset(operands.block, group);
    const Int4Unpacker unpacker = kept ? *kept : Int4Unpacker(x, spare.input, spare.product);
    const Weights weights = unpacker.load(first, chains.vectors, group % 2 == 1);
    for (std::size_t row = 0; row < chains.rows(); ++row) {
      broadcast_codes(x, spare.input, operands, row, group);
      extend_chains(x, spare, weights, chains.row(row), group == 0);
    }
  }
}

}  // namespace quantjit::jit
