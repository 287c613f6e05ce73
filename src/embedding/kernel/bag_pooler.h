// The arithmetic of a lookup kernel: it pools one slice of one bag, as ref::pool_bag does.
#pragma once

#include <optional>

#include "embedding/kernel/row_walker.h"
#include "rows/float8_decoder.h"
#include "rows/row_decoder.h"

namespace quantjit::jit {

/// The registers that tell where a bag's inputs and its output are.
struct BagRegisters {
  Gp end;  ///< The position after the bag's last lookup.
  Gp out;
  /// The weight of the lookup before position 0. The position has moved on when a weight is read.
  std::optional<Gp> weights;
};

/// Rows of 16- and 32-bit floats need neither.
struct Decoders {
  Decoders(Emitter& e, const ref::RowGeometry& row)
      : codes(row.quantized() ? make_row_decoder(e, row) : nullptr),
        float8(row.is_float8() ? make_float8_decoder(e, row.float8) : nullptr) {}

  std::unique_ptr<RowDecoder> codes;
  std::unique_ptr<Float8Decoder> float8;
};

class BagPooler {
 public:
  /// How many vectors of sums fit in the registers, beside the pooler's temporaries.
  static std::size_t max_vectors(const Emitter& e, const ref::PoolingRules& rules);

  BagPooler(Emitter& e, const ref::PoolingRules& rules, const Decoders& decoders, RowWalker& rows,
            const BagRegisters& bag, const SliceRun& run);

  /// Both store the result and move the position to the bag's end. The first is for a bag of
  /// exactly one lookup, the commonest kind in many models, and does not read `BagRegisters::end`.
  void pool_one_lookup();
  void pool_bag();

 private:
  using Sums = std::span<const Vec>;

  Label zeros_then(const std::vector<Vec>& sums, Label next);
  void take_first_row(Label no_row, Sums sums);
  void take_other_rows(Sums sums);
  void take_long_bag(Sums sums);
  void sum_with_separate_biases(Sums sums);
  void for_rows_until(Gp end, const std::function<void(const RowAddress&)>& take);
  void take_codes(const RowAddress& row, Sums sums);
  void take_floats(const RowAddress& row, Sums sums);
  void scale_by(Vec factor, Sums sums);
  void divide(Sums sums);
  void restore_order(Sums sums);
  void store(Sums sums);
  void round_ties_away(Vec value);

  Gp bag_length();
  std::optional<Mem> weight_address() const;
  std::optional<Vec> load_weight();
  Codes codes_of(const RowAddress& row) const;
  /// How many vectors of a float row are best loaded at once, from this one on.
  std::size_t vectors_at(std::size_t first) const;
  void load_floats(Sums values, const RowAddress& row, std::size_t first);

  Emitter& e_;
  const ref::PoolingRules& rules_;
  RowDecoder* decoder_;  ///< Null for float rows.
  Float8Decoder* float8_;
  RowWalker& rows_;
  Gp position_;
  BagRegisters bag_;
  const SliceRun& run_;
  std::size_t vectors_;
};

}  // namespace quantjit::jit
