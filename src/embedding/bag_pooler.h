// The arithmetic of a lookup kernel: it pools one slice of one bag, as ref::pool_bag does.
#pragma once

#include <optional>

#include "embedding/row_decoder.h"
#include "embedding/row_walker.h"

namespace quantjit::jit {

/// The registers that tell where a bag's inputs and its output are.
struct BagRegisters {
  Gp end;  ///< The position after the bag's last lookup.
  Gp out;
  /// The weight of the lookup before position 0. The position has moved on when a weight is read.
  std::optional<Gp> weights;
};

class BagPooler {
 public:
  /// How many vectors of sums fit in the registers, beside the pooler's temporaries.
  static std::size_t max_vectors(const Emitter& e, const ref::PoolingRules& rules);

  /// `decoder` is null for float rows.
  BagPooler(Emitter& e, const ref::PoolingRules& rules, RowDecoder* decoder, RowWalker& rows,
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

  Gp bag_length();
  std::optional<Mem> weight_address() const;
  std::optional<Vec> load_weight();
  Codes codes_of(const RowAddress& row) const;
  void load_floats(Vec dst, const RowAddress& row, std::size_t vector);

  Emitter& e_;
  const ref::PoolingRules& rules_;
  RowDecoder* decoder_;
  RowWalker& rows_;
  Gp position_;
  BagRegisters bag_;
  const SliceRun& run_;
  std::size_t vectors_;
};

}  // namespace quantjit::jit
