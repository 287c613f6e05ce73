// The ways to multiply 8-bit activations by 8- or 4-bit weights. Every one is exact, so all give
// the same bits. A product owns the shape of its tile, the packing of both operands, and the
// instructions that multiply them; the rest of the linear layer knows only this interface.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "gemm/tile.h"
#include "jit/emitter.h"
#include "ref/linear.h"

namespace quantjit::jit {

/// How many inputs one step of the loop over K takes. Both operands are padded to whole steps.
constexpr std::size_t kInt8Step = 16;

/// The weights of one segment of K in one panel.
struct WeightBlock {
  std::size_t inputs;
  std::size_t width;  ///< The columns, padded to whole vectors.
  unsigned bits;
};

/// Where a kernel finds the operands of one segment for one tile.
struct SegmentOperands {
  WeightBlock block;
  Gp weights;
  Gp codes;  ///< The first row's activations.
  std::size_t code_row_bytes;
  Mem product_term;  ///< The first row's SegmentTerms::product_term.
  std::size_t term_row_bytes;
  bool prefetches_weights;  ///< Those that this tile will need next.
  /// If given, each turn of the loop fetches the line this many bytes after `weights` into L2.
  std::optional<Gp> far_prefetch;
};

class Int8Product {
 public:
  struct Format {
    std::string_view name;
    /// How many consecutive weights of a column lie side by side.
    std::size_t depth;
    /// An activation's code is 0 to 255. It is stored as `code - code_offset`, in `code_bytes`.
    std::size_t code_bytes = 1;
    int code_offset = 0;
    /// This many rows of activations, a power of two, are interleaved `depth` codes at a time.
    std::size_t row_group = 1;
    std::size_t tile_rows = kTileRows;
    /// A tile is this many vectors wide, or as wide as a float tile if that is more.
    std::size_t least_tile_vectors = 1;
    /// A 4-bit weight is cheapest to load into the high half of a byte, at 16 times its value.
    bool int4_in_high_half = true;
  };

  std::string_view name() const { return format_.name; }
  const Format& format() const { return format_; }
  std::size_t tile_vectors(const IsaFacts& isa) const {
    return std::max(format_.least_tile_vectors, jit::tile_vectors(isa));
  }

  // By default a block holds `depth` weights of each column in turn. With a depth of 4:
  //
  //     8 bits   | column 0: k 0-3 | column 1: k 0-3 | ... | column 0: k 4-7 | ...
  //     4 bits   | column 0: k 0-3 in the low halves, k 4-7 in the high halves | column 1 ...

  virtual std::size_t block_bytes(const WeightBlock& block) const;
  /// Packs one column's weights into a block, whose bytes start as zeros.
  virtual void pack_column(const WeightBlock& block, std::size_t column,
                           std::span<const std::int8_t> codes, std::uint8_t* packed) const;
  virtual void unpack_column(const WeightBlock& block, std::size_t column,
                             const std::uint8_t* packed, std::span<std::int8_t> codes) const;

  /// Rounds one to four whole vectors of floats to codes of 0 to 255, and stores them as this
  /// product reads them. It overwrites the vectors, and may write junk up to the end of the step.
  virtual void store_activations(Emitter& e, Mem codes, std::span<const Vec> values) const = 0;
  /// Called once a segment's `count` codes are stored, for a product that has a term of its own.
  virtual void store_product_term(Emitter& /*e*/, Gp /*codes*/, std::size_t /*count*/,
                                  Mem /*term*/) const {}

  /// Adds a segment's products to the int32 sums, and moves `codes` and `weights` past the segment.
  /// The tile has whole row groups.
  virtual void add_segment(Emitter& e, const SegmentOperands& operands, const Tile& sums) const = 0;

 protected:
  constexpr explicit Int8Product(const Format& format) : format_(format) {}
  ~Int8Product() = default;  // Products are constants, which must outlive global destructors.

  /// Loops over a segment, `stride` inputs at a time, and then takes the rest. Both are whole
  /// steps. `body` gets the number of inputs that it is to multiply.
  void for_each_stride(Emitter& e, const SegmentOperands& operands, std::size_t stride,
                       const std::function<void(std::size_t)>& body) const;

  /// Where the `group`-th run of `depth` weights of column 0 starts, from the start of a step.
  std::size_t group_offset(const WeightBlock& block, std::size_t group) const {
    return group * block.bits / 8 * block.width * format_.depth;
  }

 private:
  Format format_;
};

/// A product that keeps nothing but its int32 sums from one step to the next.
class StepwiseProduct : public Int8Product {
 public:
  void add_segment(Emitter& e, const SegmentOperands& operands, const Tile& sums) const override;

 protected:
  using Int8Product::Int8Product;
  ~StepwiseProduct() = default;

  /// Adds the products of the next kInt8Step inputs.
  virtual void add_step(Emitter& e, const SegmentOperands& operands, const Tile& sums) const = 0;

 private:
  void add_overlapping_step(Emitter& e, const SegmentOperands& operands, const Tile& sums) const;
};

/// The longest chain of 16-bit sums (ref/headroom.h) that no input can overflow, or 0 for none.
/// This is proved from the codes, so it holds wherever they came from.
std::size_t longest_safe_chain(const ref::QuantizedMatrix& weights);

/// The fastest product for these weights. Each architecture defines it.
const Int8Product& choose_int8_product(const IsaFacts& isa, const ref::QuantizedMatrix& weights);

}  // namespace quantjit::jit
