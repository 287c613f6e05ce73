// The int8 products of x86. In each, a vector holds the weights of several columns, and a few
// activations of one row are broadcast to meet it.
#pragma once

#include "gemm/int8/product.h"
#include "jit/x86/vector_emitter.h"
#include "ref/headroom.h"

namespace quantjit::jit {

/// `vpdpbusd`, which adds four byte products to each 32-bit sum.
class VnniProduct final : public Int8Product {
 public:
  constexpr VnniProduct() : Int8Product({.name = "vnni", .depth = 4}) {}

  void store_activations(Emitter& e, Mem codes, std::span<const Vec> values) const override;
  void add_segment(Emitter& e, const SegmentOperands& operands, const Tile& sums) const override;

 private:
  void add_group(X86Emitter& x, const SegmentOperands& operands, std::size_t group,
                 std::optional<Vec> high_halves, const Tile& sums) const;
};

/// Without VNNI the only byte product is `vpmaddubsw`, whose sums have 16 bits. Where the weights
/// have headroom (ref/headroom.h), a chain of its results is added up in 16 bits, and only then
/// widened by `vpmaddwd`. That takes 2 + 1 / length instructions for each vector of products.
///
/// It sums one row's chain at a time, so that the int32 sums stay in registers. Most weights are
/// then read from memory by each multiplication, and a wide tile saves broadcasts instead.
class ChainProduct final : public Int8Product {
 public:
  constexpr ChainProduct(std::string_view name, std::size_t length)
      : Int8Product(
            {.name = name, .depth = ref::kChainGroup, .tile_rows = 3, .least_tile_vectors = 3}),
        length_(length) {}

  void store_activations(Emitter& e, Mem codes, std::span<const Vec> values) const override;
  void add_segment(Emitter& e, const SegmentOperands& operands, const Tile& sums) const override;

 private:
  void add_chain(X86Emitter& x, const SegmentOperands& operands, std::size_t first_group, Vec ones,
                 const Tile& sums) const;

  std::size_t length_;
};

/// The same for 4-bit weights. Unpacking them should serve many rows, so it sums the chains of a
/// whole tile at once, while the int32 sums wait on the stack.
class Int4ChainProduct final : public Int8Product {
 public:
  constexpr Int4ChainProduct()
      : Int8Product({.name = "int4_chain", .depth = ref::kChainGroup, .int4_in_high_half = false}) {
  }

  void store_activations(Emitter& e, Mem codes, std::span<const Vec> values) const override;
  void add_segment(Emitter& e, const SegmentOperands& operands, const Tile& sums) const override;

 private:
  /// Any codes are safe in a chain this long: 16 * 8 * 255 < 2^15.
  static constexpr std::size_t kLength = 8;

  void sum_chains(X86Emitter& x, const SegmentOperands& operands, std::size_t groups,
                  const Tile& chains) const;
};

/// `vpmaddwd` on operands that are widened to 16 bits, for 8-bit weights without headroom.
class WideningProduct : public StepwiseProduct {
 public:
  constexpr explicit WideningProduct(std::string_view name = "widening",
                                     std::size_t tile_rows = kTileRows)
      : StepwiseProduct({.name = name, .depth = 2, .code_bytes = 2, .tile_rows = tile_rows}) {}

  void store_activations(Emitter& e, Mem codes, std::span<const Vec> values) const final;

 protected:
  /// Loads the `pair`-th two weights of every column of the step, as 16-bit integers.
  void load_pair(X86Emitter& x, const SegmentOperands& operands, std::size_t pair,
                 std::span<const Vec> columns) const;

 private:
  void add_step(Emitter& e, const SegmentOperands& operands, const Tile& sums) const override;
};

/// Winograd's inner product, which trades half of the multiplications for additions. For four
/// activations and four weights,
///
///     (a0 + w2)(a2 + w0) + (a1 + w3)(a3 + w1)  =  a0 w0 + a1 w1 + a2 w2 + a3 w3
///                                                 + (a0 a2 + a1 a3) + (w0 w2 + w1 w3).
///
/// Each cross term in brackets depends on one operand only. So the weights' are summed at packing,
/// the activations' when they are quantized, and both are subtracted once per segment. A block is:
///
///     | each column's negated cross term (int32), padded to a cache line | the default packing |
class WinogradProduct final : public WideningProduct {
 public:
  /// A step holds twice as many weights in registers, which leaves room for four rows.
  constexpr WinogradProduct() : WideningProduct("winograd", 4) {}

  std::size_t block_bytes(const WeightBlock& block) const override;
  void pack_column(const WeightBlock& block, std::size_t column, std::span<const std::int8_t> codes,
                   std::uint8_t* packed) const override;
  void unpack_column(const WeightBlock& block, std::size_t column, const std::uint8_t* packed,
                     std::span<std::int8_t> codes) const override;
  void store_product_term(Emitter& e, Gp codes, std::size_t count, Mem term) const override;
  void add_segment(Emitter& e, const SegmentOperands& operands, const Tile& sums) const override;

 private:
  void add_step(Emitter& e, const SegmentOperands& operands, const Tile& sums) const override;
};

/// Fills `dst` with the `word`-th 32 bits of a row's activations in this step.
inline void broadcast_codes(X86Emitter& x, Vec dst, const SegmentOperands& operands,
                            std::size_t row, std::size_t word) {
  const Mem codes = at(operands.codes) + row * operands.code_row_bytes + 4 * word;
  x.assembler().vpbroadcastd(x.full(dst), X86Emitter::native(codes, 4));
}

}  // namespace quantjit::jit
