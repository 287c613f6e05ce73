// The integer half of an embedding kernel: it walks the indices, checks them, turns them into row
// addresses and prefetches the rows to come.
#pragma once

#include <optional>

#include "embedding/lookup_spec.h"
#include "jit/emitter.h"

namespace quantjit::jit {

/// The columns that one pass over a bag sums in registers.
struct Slice {
  std::size_t columns;
  /// Where the slice's values start, in bytes from the row's first value. It is a constant for the
  /// last slice. The others run as a loop, which keeps it in a stack slot.
  Operand byte_offset;
  bool is_last;
};

class RowWalker {
 public:
  /// Emits the set-up, and prefetches the first rows. A bad index jumps to `failed`.
  RowWalker(Emitter& e, const LookupSpec& spec, std::size_t slice_columns, Label failed);

  /// Takes one index and advances the position. Jumps to `no_row` unless the index has a row.
  void next_row(const Slice& slice, Label no_row);
  /// After `next_row`, and before `values`: the row's scale and bias.
  Mem terms() const { return at(row_) + rules_.row.terms_offset; }
  /// After `next_row`, once: the slice's values.
  Mem values(const Slice& slice);

  Gp position() const { return position_; }
  /// Free for other uses between rows.
  Gp scratch() const { return row_; }
  /// Each padding index subtracts one from it.
  Mem divisor() const { return divisor_; }
  /// The number of bad indices skipped so far.
  Operand skipped() const { return rules_.skips_bad_indices ? Operand(skipped_) : Operand(0); }

 private:
  Mem index_at(Gp position, std::size_t ahead) const;
  void set_lookahead_limit(Gp limit, std::size_t distance);
  void find_row_ahead(Mem index, Label no_row);
  void prefetch_bytes(std::size_t begin, std::size_t end, std::size_t alignment);
  void prefetch_first_rows();
  void prefetch_map_entry();
  void prefetch_slice(const Slice& slice);
  Label on_bad_row(const Slice& slice, bool minus_one_is_pruned, Label no_row);

  Emitter& e_;
  const LookupSpec& spec_;
  const ref::PoolingRules& rules_;
  std::size_t row_alignment_;
  std::size_t distance_;  ///< In lookups.
  Label failed_;

  Gp table_;
  Gp indices_;
  Gp index_limit_;
  Gp position_;
  Gp row_;
  Operand stride_;
  Mem divisor_;
  Mem skipped_;
  Gp row_map_;
  Gp lookahead_limit_;  ///< Positions from here on have no index `distance_` ahead of them.
  Mem map_lookahead_limit_;
};

}  // namespace quantjit::jit
