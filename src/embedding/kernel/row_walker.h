// The part of a lookup kernel that walks the indices: it checks them, turns them into the addresses
// of rows, and prefetches the rows to come.
#pragma once

#include <span>
#include <vector>

#include "embedding/kernel/id_window.h"
#include "embedding/kernel/slices.h"
#include "jit/emitter.h"
#include "rows/live/overlay_search.h"

namespace quantjit::jit {

/// Where one pass finds its parts of a row.
struct RowAddress {
  Mem terms;
  Mem values;
};

class RowWalker {
 public:
  /// Emits the set-up, and prefetches the first rows. A bad index jumps to `failed`.
  RowWalker(Emitter& e, const LookupSpec& spec, std::span<const SliceRun> runs, Label failed);

  /// Call these before a run's first pass, and after each pass if it has several.
  void start_run(const SliceRun& run);
  void next_pass(const SliceRun& run);
  /// Takes the position back to where a pass starts.
  void rewind(Mem position);

  /// Takes one index and advances the position. Jumps to `no_row` unless the index has a row. It
  /// may take registers, so the caller needs a Scope.
  RowAddress next_row(const SliceRun& run, Label no_row);

  Gp position() const { return position_; }
  /// Free for other uses between rows.
  Gp scratch() const { return row_; }
  /// A mean's divisor. `next_row` subtracts one from it for each padding index.
  Mem divisor() const { return divisor_; }
  /// The number of bad indices skipped so far.
  Operand skipped() const { return rules_.skips_bad_indices ? Operand(skipped_) : Operand(0); }

 private:
  /// One attempt to prefetch.
  struct Attempt {
    std::size_t distance;
    Operand limit;  ///< Positions from this on have no index that far ahead.
    CacheLevel level;
  };

  Gp base_of(const SliceRun& run) const { return run.passes > 1 ? moving_table_ : table_; }
  bool prefetches() const { return spec_.lookahead.rows != 0; }
  /// A row can be prefetched only once its entry in the map has arrived, so the entry is prefetched
  /// twice as far ahead.
  std::size_t map_distance() const { return 2 * spec_.lookahead.rows; }
  bool takes_modulo() const { return rules_.ids != IdMapping::rows; }
  bool has_window() const { return takes_modulo() || spec_.has_keys; }
  /// A remainder is always in range.
  bool checks_indices() const { return !takes_modulo() || rules_.prunes_minus_one; }
  IndexType index_type() const { return has_window() ? IndexType::int64 : *spec_.index_type; }
  void load_index(Mem index, Label out_of_range);
  Mem index_at(Gp position, std::size_t ahead = 0) const;
  CacheLevel far_level() const {
    return spec_.lookahead.rows_into_l1 != 0 ? CacheLevel::l2 : CacheLevel::l1;
  }
  void start_prefetching(std::span<const SliceRun> runs);
  Operand limit_for(std::size_t distance);
  void prefetch_row(Mem index, Gp base, std::span<const std::size_t> offsets, CacheLevel level);
  void prefetch_first_rows(std::span<const std::size_t> offsets);
  void prefetch_map_entry();
  void prefetch_ahead(const SliceRun& run);
  void schedule_burst(std::size_t lookups_from_now);
  void check_index(const SliceRun& run, Label no_row);
  Label on_bad_row(const SliceRun& run, bool minus_one_is_pruned, Label no_row);

  Emitter& e_;
  const LookupSpec& spec_;
  const ref::PoolingRules& rules_;
  Label failed_;

  Gp table_;
  /// The table's address, moved by as many bytes as this pass's slice is from its run's first.
  Gp moving_table_;
  /// A kernel with a window or an overlay needs a second scratch register. Any other keeps the
  /// limit of the indices in it.
  Gp spare_;
  Gp indices_;
  Operand index_limit_;
  Gp position_;
  Gp row_;
  Operand stride_;
  Mem divisor_;
  Mem skipped_;
  Gp row_map_;
  std::optional<IdWindow> window_;
  std::optional<OverlaySearch> overlay_;
  std::vector<Attempt> attempts_;  ///< The nearest is first.
  Mem next_burst_;                 ///< The position at which the next burst of prefetches is due.
  Operand map_limit_ = 0;          ///< Like Attempt::limit, for entries of the row map.
};

}  // namespace quantjit::jit
