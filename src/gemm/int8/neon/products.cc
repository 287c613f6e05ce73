// The int8 products of NEON. In each, a row's activations for a whole step stay in a register.
#include "gemm/int8/product.h"
#include "jit/neon/neon_emitter.h"
#include "ref/headroom.h"

namespace quantjit::jit {
namespace {

using Neon = NeonEmitter;

Vec repeated_byte(Neon& n, unsigned byte) {
  return n.byte_constants([byte](unsigned /*i*/) { return byte; });
}

Mem row_codes(const SegmentOperands& operands, std::size_t row) {
  return at(operands.codes) + row * operands.code_row_bytes;
}

/// `offset` is 0 or 128, and is subtracted from each code.
void store_code_bytes(Neon& n, Mem codes, std::span<const Vec> values, int offset) {
  const Emitter::Scope scope(n);
  const Vec bytes = n.pack_bytes(values);
  if (offset != 0)
    n.assembler().eor(Neon::b16(bytes), Neon::b16(bytes), Neon::b16(repeated_byte(n, 0x80)));
  n.store_bytes(codes, bytes, 16);
}

/// Loads weights as signed bytes. 4-bit ones are moved into the high halves.
class WeightLoader {
 public:
  WeightLoader(Neon& n, const SegmentOperands& operands)
      : n_(n),
        first_(at(operands.weights)),
        is_int4_(operands.block.bits == 4),
        high_halves_(is_int4_ ? repeated_byte(n, 0xf0) : Vec{}) {}

  void load(Vec dst, std::size_t group, std::size_t offset, std::size_t bytes) const {
    n_.load_bytes(dst, first_ + offset, bytes);
    if (!is_int4_) return;
    if (group % 2 == 0) {
      n_.assembler().shl(Neon::b16(dst), Neon::b16(dst), 4);
    } else {
      n_.assembler().and_(Neon::b16(dst), Neon::b16(dst), Neon::b16(high_halves_));
    }
  }

 private:
  Neon& n_;
  Mem first_;
  bool is_int4_;
  Vec high_halves_;
};

/// `smlal` by lane, on operands that are widened to 16 bits, for 8-bit weights without headroom.
class SmlalProduct final : public StepwiseProduct {
 public:
  constexpr SmlalProduct() : StepwiseProduct({.name = "smlal", .depth = 1, .code_bytes = 2}) {}

  void store_activations(Emitter& e, Mem codes, std::span<const Vec> values) const override {
    Neon& n = as_neon(e);
    const Emitter::Scope scope(n);
    const Vec bytes = n.pack_bytes(values);
    const Vec zero = n.constant(0.0F);
    const Vec words = n.vec();
    n.assembler().zip1(Neon::b16(words), Neon::b16(bytes), Neon::b16(zero));
    n.store_bytes(codes, words, 16);
    n.assembler().zip2(Neon::b16(words), Neon::b16(bytes), Neon::b16(zero));
    n.store_bytes(codes + 16, words, 16);
  }

 private:
  void add_step(Emitter& e, const SegmentOperands& operands, const Tile& sums) const override {
    Neon& n = as_neon(e);
    while (n.free_vecs() > 16) n.vec();  // A 16-bit multiplier by lane must be in v0 to v15.
    const std::vector<Vec> rows = n.vecs(sums.rows());
    const Vec column = n.vec();
    for (unsigned k = 0; k < kInt8Step; ++k) {
      for (std::size_t row = 0; row < rows.size() && k % 8 == 0; ++row)
        n.load_bytes(rows[row], row_codes(operands, row) + 2 * k, 16);
      for (std::size_t i = 0; i < sums.vectors; ++i) {
        if (i % 2 == 0) {  // One load of eight weights serves two vectors of sums.
          n.load_bytes(column, at(operands.weights) + group_offset(operands.block, k) + 4 * i,
                       i + 1 < sums.vectors ? 8 : 4);
          n.assembler().sshll(Neon::v(column).h8(), Neon::v(column).b8(), 0);
        }
        for (std::size_t row = 0; row < rows.size(); ++row)
          multiply_half(n, sums.row(row)[i], column, i % 2 == 1, Neon::v(rows[row]).h(k % 8));
      }
    }
  }

  static void multiply_half(Neon& n, Vec sum, Vec column, bool is_upper, const a64::VecV& input) {
    if (is_upper) {
      n.assembler().smlal2(Neon::s4(sum), Neon::v(column).h8(), input);
    } else {
      n.assembler().smlal(Neon::s4(sum), Neon::v(column).h4(), input);
    }
  }
};

/// `smlal` on bytes, which makes twice as many products, in 16-bit sums. Each of them takes one
/// lane of a chain (ref/headroom.h) before it is widened.
///
/// Both operands are signed, so 128 is subtracted from 8-bit codes. A lane's weights of each sign
/// then add up to at most 128, and its sum is still within 128 * 128 + 127 * 128 < 2^15.
class ByteChainProduct final : public StepwiseProduct {
 public:
  constexpr ByteChainProduct(std::string_view name, std::size_t length, int code_offset)
      : StepwiseProduct({.name = name,
                         .depth = 1,
                         .code_offset = code_offset,
                         .tile_rows = 4,
                         .int4_in_high_half = false}),
        length_(length) {}

  void store_activations(Emitter& e, Mem codes, std::span<const Vec> values) const override {
    store_code_bytes(as_neon(e), codes, values, format().code_offset);
  }

 private:
  void add_step(Emitter& e, const SegmentOperands& operands, const Tile& sums) const override {
    Neon& n = as_neon(e);
    const std::vector<Vec> rows = n.vecs(sums.rows());
    const std::size_t vectors = (sums.vectors + 1) / 2;
    const Tile lanes{n.vecs(rows.size() * vectors), vectors};
    for (std::size_t row = 0; row < rows.size(); ++row)
      n.load_bytes(rows[row], row_codes(operands, row), kInt8Step);
    const std::size_t span = length_ * ref::kChainGroup;
    for (std::size_t start = 0; start < kInt8Step; start += span) {
      for (const std::size_t first : {start, start + 2}) {
        for (std::size_t pair = first; pair < start + span; pair += ref::kChainGroup) {
          multiply(n, operands, rows, pair, lanes, pair == first);
          multiply(n, operands, rows, pair + 1, lanes, false);
        }
        widen(n, lanes, sums);
      }
    }
  }

  /// Multiplies input `k` of each row. The products start the lanes, or are added to them.
  void multiply(Neon& n, const SegmentOperands& operands, std::span<const Vec> rows, std::size_t k,
                const Tile& lanes, bool is_start) const {
    const Emitter::Scope scope(n);
    a64::Assembler& as = n.assembler();
    const Vec weights = n.vec();
    const Vec input = n.vec();
    // A narrow panel's load takes in some of what follows, which only fills unused lanes.
    n.load_bytes(weights, at(operands.weights) + group_offset(operands.block, k), 16);
    if (operands.block.bits == 4) {
      if (k % 2 == 0) as.shl(Neon::b16(weights), Neon::b16(weights), 4);
      as.sshr(Neon::b16(weights), Neon::b16(weights), 4);
    }
    for (std::size_t row = 0; row < rows.size(); ++row) {
      as.dup(Neon::b16(input), Neon::v(rows[row]).b(static_cast<unsigned>(k)));
      as.emit(is_start ? a64::Inst::kIdSmull_v : a64::Inst::kIdSmlal_v,
              Neon::v(lanes.row(row)[0]).h8(), Neon::v(weights).b8(), Neon::v(input).b8());
      if (lanes.vectors == 1) continue;
      as.emit(is_start ? a64::Inst::kIdSmull2_v : a64::Inst::kIdSmlal2_v,
              Neon::v(lanes.row(row)[1]).h8(), Neon::b16(weights), Neon::b16(input));
    }
  }

  static void widen(Neon& n, const Tile& lanes, const Tile& sums) {
    for (std::size_t row = 0; row < sums.rows(); ++row) {
      for (std::size_t i = 0; i < sums.vectors; ++i) {
        const a64::VecV sum = Neon::s4(sums.row(row)[i]);
        const a64::VecV words = Neon::v(lanes.row(row)[i / 2]);
        if (i % 2 == 0) {
          n.assembler().saddw(sum, sum, words.h4());
        } else {
          n.assembler().saddw2(sum, sum, words.h8());
        }
      }
    }
  }

  std::size_t length_;
};

/// `sdot` by lane. It takes both operands as signed, so 128 is subtracted from each code.
class SdotProduct final : public StepwiseProduct {
 public:
  constexpr SdotProduct() : StepwiseProduct({.name = "sdot", .depth = 4, .code_offset = 128}) {}

  void store_activations(Emitter& e, Mem codes, std::span<const Vec> values) const override {
    store_code_bytes(as_neon(e), codes, values, format().code_offset);
  }

 private:
  void add_step(Emitter& e, const SegmentOperands& operands, const Tile& sums) const override {
    Neon& n = as_neon(e);
    const WeightLoader weights(n, operands);
    const std::vector<Vec> rows = n.vecs(sums.rows());
    const Vec column = n.vec();
    for (std::size_t row = 0; row < rows.size(); ++row)
      n.load_bytes(rows[row], row_codes(operands, row), kInt8Step);
    for (unsigned group = 0; group < kInt8Step / 4; ++group) {
      for (std::size_t i = 0; i < sums.vectors; ++i) {
        weights.load(column, group, group_offset(operands.block, group) + 16 * i, 16);
        for (std::size_t row = 0; row < rows.size(); ++row)
          n.assembler().sdot(Neon::s4(sums.row(row)[i]), Neon::b16(column),
                             Neon::v(rows[row]).b4(group));
      }
    }
  }
};

/// `usmmla`, which multiplies two rows of eight codes by two columns of eight weights. Rows are
/// interleaved in pairs, and while a segment is summed each register holds a 2 x 2 block:
///
///     codes   | row 0: k 0-7 | row 1: k 0-7 | row 0: k 8-15 | row 1: k 8-15 | ...
///     sums    row 0: [00 01 02 03]    becomes    [00 01 10 11]
///             row 1: [10 11 12 13]               [02 03 12 13]
class UsmmlaProduct final : public StepwiseProduct {
 public:
  constexpr UsmmlaProduct() : StepwiseProduct({.name = "usmmla", .depth = 8, .row_group = 2}) {}

  void store_activations(Emitter& e, Mem codes, std::span<const Vec> values) const override {
    Neon& n = as_neon(e);
    const Vec bytes = n.pack_bytes(values);
    n.store_bytes(codes, bytes, 8);
    n.assembler().st1(Neon::v(bytes).d(1), n.bare(codes + 16));
  }

  void add_segment(Emitter& e, const SegmentOperands& operands, const Tile& sums) const override {
    swap_rows_and_blocks(as_neon(e), sums);
    StepwiseProduct::add_segment(e, operands, sums);
    swap_rows_and_blocks(as_neon(e), sums);
  }

 private:
  static void swap_rows_and_blocks(Neon& n, const Tile& sums) {
    const Emitter::Scope scope(n);
    const Vec spare = n.vec();
    for (std::size_t row = 0; row < sums.rows(); row += 2) {
      for (std::size_t i = 0; i < sums.vectors; ++i) {
        const Vec upper = sums.row(row)[i];
        const Vec lower = sums.row(row + 1)[i];
        n.copy(spare, upper);
        n.assembler().zip1(Neon::v(upper).d2(), Neon::v(spare).d2(), Neon::v(lower).d2());
        n.assembler().zip2(Neon::v(lower).d2(), Neon::v(spare).d2(), Neon::v(lower).d2());
      }
    }
  }

  void add_step(Emitter& e, const SegmentOperands& operands, const Tile& sums) const override {
    Neon& n = as_neon(e);
    const WeightLoader weights(n, operands);
    const std::vector<Vec> pairs = n.vecs(sums.rows() / 2);
    const std::vector<Vec> columns = n.vecs(2);
    for (std::size_t group = 0; group < kInt8Step / 8; ++group) {
      for (std::size_t pair = 0; pair < pairs.size(); ++pair)
        n.load_bytes(pairs[pair], row_codes(operands, 2 * pair) + 16 * group, 16);
      for (std::size_t i = 0; i < 2 * sums.vectors; ++i) {
        weights.load(columns[i % 2], group, group_offset(operands.block, group) + 16 * i, 16);
        for (std::size_t pair = 0; pair < pairs.size(); ++pair) {
          n.assembler().usmmla(Neon::s4(sums.row(2 * pair + i % 2)[i / 2]), Neon::b16(pairs[pair]),
                               Neon::b16(columns[i % 2]));
        }
      }
    }
  }
};

}  // namespace

const Int8Product& choose_int8_product(const IsaFacts& isa, const ref::QuantizedMatrix& weights) {
  static constexpr UsmmlaProduct kUsmmla;
  static constexpr SdotProduct kSdot;
  static constexpr SmlalProduct kSmlal;
  if (isa.has(kNeonI8mm)) return kUsmmla;
  if (isa.has(kNeonDot)) return kSdot;
  static constexpr std::array<ByteChainProduct, 3> kFor7Bits = {
      {{"chain1", 1, 0}, {"chain2", 2, 0}, {"chain4", 4, 0}}};
  static constexpr std::array<ByteChainProduct, 3> kFor8Bits = {
      {{"offset_chain1", 1, 128}, {"offset_chain2", 2, 128}, {"offset_chain4", 4, 128}}};
  const std::size_t length = longest_safe_chain(weights);
  if (length == 0) return kSmlal;
  return (weights.top_activation == 255 ? kFor8Bits : kFor7Bits).at(length / 2);
}

}  // namespace quantjit::jit
