#include "embedding/kernel/row_walker.h"

#include <algorithm>

#include "base/checks.h"
#include "base/cpu_facts.h"

namespace quantjit::jit {
namespace {

using Args = LookupArgs;

/// Rows with more slices than this stream well enough once they have started.
constexpr std::size_t kMaxWarmUpPasses = 32;

std::ptrdiff_t byte_step(const ref::RowGeometry& row, const SliceRun& run) {
  return run.column_step * row.bits / 8;
}

/// What all passes together prefetch of a row.
std::vector<std::size_t> all_offsets(const ref::RowGeometry& row, std::span<const SliceRun> runs) {
  std::vector<std::size_t> offsets;
  for (const SliceRun& run : runs) {
    for (std::size_t pass = 0; pass < std::min(run.passes, kMaxWarmUpPasses); ++pass) {
      for (const std::size_t offset : run.prefetch_offsets)
        offsets.push_back(offset + pass * static_cast<std::size_t>(byte_step(row, run)));
    }
  }
  return offsets;
}

}  // namespace

RowWalker::RowWalker(Emitter& e, const LookupSpec& spec, std::span<const SliceRun> runs,
                     Label failed)
    : e_(e),
      spec_(spec),
      rules_(spec.rules),
      failed_(failed),
      table_(e.gp(e.arg(offsetof(Args, table.data)))),
      moving_table_(e.gp()),
      spare_(e.gp(e.arg(offsetof(Args, table.index_limit)))),
      indices_(e.gp(e.arg(offsetof(Args, indices)))),
      index_limit_(has_window() || spec.has_overlay
                       ? e.hoist(e.arg(offsetof(Args, table.index_limit)))
                       : spare_),
      position_(e.gp(e.arg(offsetof(Args, begin)))),
      row_(e.gp()),
      stride_(e.hoist(spec.rules.row.stride)),
      divisor_(e.local()),
      skipped_(e.local()) {
  if (rules_.has_row_map) row_map_ = e.gp(e.arg(offsetof(Args, table.row_map)));
  if (rules_.skips_bad_indices) {
    e.mov(row_, 0);
    e.store(skipped_, row_);
  }
  if (has_window()) {
    window_.emplace(e, spec, IdWindow::Registers{position_, indices_, row_, spare_},
                    rules_.has_row_map ? map_distance() : spec.lookahead.rows);
  }
  if (spec.has_overlay)
    overlay_.emplace(e, e.arg(offsetof(LookupArgs, table.overlay)), row_, spare_);
  if (prefetches()) start_prefetching(runs);
}

void RowWalker::start_prefetching(std::span<const SliceRun> runs) {
  const Lookahead& ahead = spec_.lookahead;
  prefetch_first_rows(all_offsets(rules_.row, runs));
  if (ahead.rows_into_l1 != 0)
    attempts_.push_back({ahead.rows_into_l1, limit_for(ahead.rows_into_l1), CacheLevel::l1});
  for (std::size_t i = 0; i < ahead.attempts; ++i) {
    const std::size_t distance = ahead.rows >> (ahead.attempts - 1 - i);
    attempts_.push_back({distance, limit_for(distance), far_level()});
  }
  if (ahead.burst_rows > 1) {
    next_burst_ = e_.local();
    schedule_burst(ahead.burst_rows - 1);
  }
  if (rules_.has_row_map) map_limit_ = limit_for(map_distance());
}

void RowWalker::start_run(const SliceRun& run) {
  if (run.passes > 1) e_.mov(moving_table_, table_);
}

void RowWalker::next_pass(const SliceRun& run) {
  e_.add(moving_table_, byte_step(rules_.row, run));
}

void RowWalker::rewind(Mem position) {
  e_.mov(position_, position);
  if (window_) window_->rewind();
}

void RowWalker::load_index(Mem index, Label out_of_range) {
  e_.load(row_, index, index_type());
  if (checks_indices()) e_.jump_if(row_, Cond::above_equal, index_limit_, out_of_range);
}

Mem RowWalker::index_at(Gp position, std::size_t ahead) const {
  const std::size_t size = size_of(index_type());
  return at(indices_, position, size) + ahead * size;
}

/// Computes max(end - distance, 0).
Operand RowWalker::limit_for(std::size_t distance) {
  const Mem slot = e_.local();
  e_.mov(row_, e_.arg(offsetof(Args, end)));
  e_.mov(moving_table_, distance);
  e_.apply(IntOp::min, moving_table_, row_);
  e_.sub(row_, moving_table_);
  e_.store(slot, row_);
  return e_.hoist(slot);
}

// A bad index is only skipped here. It is reported when the kernel reaches it.
void RowWalker::prefetch_row(Mem index, Gp base, std::span<const std::size_t> offsets,
                             CacheLevel level) {
  const Emitter::Scope scope(e_);
  const Label done = e_.label();
  load_index(index, done);
  if (rules_.has_row_map) {
    e_.load(row_, at(row_map_, row_, 4), IndexType::int32);
    e_.jump_if(row_, Cond::above_equal, e_.arg(offsetof(Args, table.rows)), done);
  }
  e_.apply(IntOp::mul, row_, stride_);
  const Mem row = e_.hoist_address(at(base, row_, 1));
  for (const std::size_t offset : offsets) e_.prefetch(row + offset, level);
  e_.bind(done);
}

void RowWalker::prefetch_first_rows(std::span<const std::size_t> offsets) {
  const Emitter::Scope scope(e_);
  const Gp ahead = e_.gp(position_);
  const Gp stop = e_.gp();
  const Label top = e_.label();
  const Label test = e_.label();
  e_.address(stop, at(position_) + spec_.lookahead.rows);
  e_.apply(IntOp::min, stop, e_.arg(offsetof(Args, end)));
  e_.jump(test);
  e_.bind(top);
  prefetch_row(index_at(ahead), table_, offsets, far_level());
  e_.add(ahead, 1);
  e_.bind(test);
  e_.jump_if(ahead, Cond::below, stop, top);
}

void RowWalker::prefetch_map_entry() {
  const Label done = e_.label();
  e_.jump_if(position_, Cond::above_equal, map_limit_, done);
  load_index(index_at(position_, map_distance()), done);
  e_.prefetch(at(row_map_, row_, 4));
  e_.bind(done);
}

// Each pass fetches only its own slice, which spreads the misses evenly over time.
void RowWalker::prefetch_ahead(const SliceRun& run) {
  if (rules_.has_row_map && run.is_first) prefetch_map_entry();
  const Label done = e_.label();
  for (const Attempt& attempt : attempts_) {
    e_.jump_if(position_, Cond::above_equal, attempt.limit, done);
    const bool is_first_attempt = run.is_first && &attempt == &attempts_.back();
    const std::size_t rows = is_first_attempt ? spec_.lookahead.burst_rows : 1;
    if (rows > 1) {
      e_.jump_if(position_, Cond::below, next_burst_, done);
      schedule_burst(rows);
    }
    for (std::size_t ahead = attempt.distance + 1 - rows; ahead <= attempt.distance; ++ahead)
      prefetch_row(index_at(position_, ahead), base_of(run), run.prefetch_offsets, attempt.level);
  }
  e_.bind(done);
}

void RowWalker::schedule_burst(std::size_t lookups_from_now) {
  e_.address(row_, at(position_) + lookups_from_now);
  e_.store(next_burst_, row_);
}

Label RowWalker::on_bad_row(const SliceRun& run, bool minus_one_is_pruned, Label no_row) {
  if (!minus_one_is_pruned && !rules_.skips_bad_indices) return failed_;
  // Every pass meets the same indices, so only the first counts them.
  return e_.out_of_line([this, minus_one_is_pruned, no_row, counts = run.is_first] {
    if (minus_one_is_pruned) e_.jump_if(row_, Cond::equal, -1, no_row);
    if (rules_.skips_bad_indices && counts) e_.add(skipped_, 1);
    e_.jump(rules_.skips_bad_indices ? no_row : failed_);
  });
}

/// Turns the index in `row_` into the number of a row.
void RowWalker::check_index(const SliceRun& run, Label no_row) {
  if (rules_.has_padding) {
    const Label padding = rules_.mode != Pooling::mean ? no_row : e_.out_of_line([this, no_row] {
      e_.add(divisor_, -1);
      e_.jump(no_row);
    });
    e_.jump_if(row_, Cond::equal, e_.arg(offsetof(Args, table.padding_idx)), padding);
  }
  if (checks_indices()) {
    e_.jump_if(row_, Cond::above_equal, index_limit_,
               on_bad_row(run, rules_.prunes_minus_one, no_row));
  }
  if (!rules_.has_row_map) return;
  e_.load(row_, at(row_map_, row_, 4), IndexType::int32);
  e_.jump_if(row_, Cond::above_equal, e_.arg(offsetof(Args, table.rows)),
             on_bad_row(run, true, no_row));
}

RowAddress RowWalker::next_row(const SliceRun& run, Label no_row) {
  if (window_) window_->keep_filled();
  if (prefetches()) prefetch_ahead(run);
  if (spec_.index_type) {
    e_.load(row_, index_at(position_), index_type());
  } else {
    e_.mov(row_, position_);
  }
  e_.add(position_, 1);
  check_index(run, no_row);
  const Label has_offset = e_.label();
  if (overlay_) overlay_->redirect(has_offset);
  e_.apply(IntOp::mul, row_, stride_);
  e_.bind(has_offset);
  const ref::RowGeometry& row = rules_.row;
  const Mem start = e_.hoist_address(at(table_, row_, 1));
  const Mem moved = run.passes > 1 ? e_.hoist_address(at(moving_table_, row_, 1)) : start;
  return {start + row.terms_offset, moved + row.values_offset + row.bytes_of(run.first_column)};
}

}  // namespace quantjit::jit
