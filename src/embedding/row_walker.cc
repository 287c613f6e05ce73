#include "embedding/row_walker.h"

#include <algorithm>
#include <numeric>

#include "base/checks.h"
#include "base/cpu_facts.h"

namespace quantjit::jit {
namespace {

using Args = LookupArgs;

/// A row wider than this streams well enough once it has started.
constexpr std::size_t kMaxWarmUpBytes = 2048;

std::size_t prefetch_distance(const ref::RowGeometry& row, const Lookahead& lookahead,
                              std::size_t slice_columns) {
  if (lookahead.lines == 0) return 0;
  // Bytes that start anywhere in a cache line touch, on average, one line more than they fill.
  // Alignment reduces that excess.
  const std::size_t bytes = slice_columns < row.dim ? row.bytes_of(slice_columns) : row.row_bytes;
  const std::size_t touched = bytes + kCacheLine - lookahead.row_alignment;
  return std::max<std::size_t>(lookahead.lines * kCacheLine / touched, 1);
}

}  // namespace

RowWalker::RowWalker(Emitter& e, const LookupSpec& spec, std::size_t slice_columns, Label failed)
    : e_(e),
      spec_(spec),
      rules_(spec.rules),
      row_alignment_(spec.lookahead.row_alignment),
      distance_(prefetch_distance(spec.rules.row, spec.lookahead, slice_columns)),
      failed_(failed),
      table_(e.gp(e.arg(offsetof(Args, table.data)))),
      indices_(e.gp(e.arg(offsetof(Args, indices)))),
      index_limit_(e.gp(e.arg(offsetof(Args, table.index_limit)))),
      position_(e.gp(e.arg(offsetof(Args, begin)))),
      row_(e.gp()),
      stride_(e.hoist(spec.rules.row.stride)),
      divisor_(e.local()),
      skipped_(e.local()),
      map_lookahead_limit_(e.local()) {
  if (spec.rules.has_row_map) row_map_ = e.gp(e.arg(offsetof(Args, table.row_map)));
  if (spec.rules.skips_bad_indices) {
    e.mov(row_, 0);
    e.store(skipped_, row_);
  }
  if (distance_ == 0) return;
  lookahead_limit_ = e.gp();
  prefetch_first_rows();
  if (spec.rules.has_row_map) {
    set_lookahead_limit(lookahead_limit_, 2 * distance_);
    e.store(map_lookahead_limit_, lookahead_limit_);
  }
  set_lookahead_limit(lookahead_limit_, distance_);
}

Mem RowWalker::index_at(Gp position, std::size_t ahead) const {
  const std::size_t size = size_of(*spec_.index_type);
  return at(indices_, position, size) + ahead * size;
}

// limit = max(end - distance, 0)
void RowWalker::set_lookahead_limit(Gp limit, std::size_t distance) {
  e_.mov(limit, e_.arg(offsetof(Args, end)));
  e_.mov(row_, distance);
  e_.apply(IntOp::min, row_, limit);
  e_.sub(limit, row_);
}

// A bad index is only skipped here. It is reported when the kernel reaches it.
void RowWalker::find_row_ahead(Mem index, Label no_row) {
  e_.load(row_, index, *spec_.index_type);
  e_.jump_if(row_, Cond::above_equal, index_limit_, no_row);
  if (rules_.has_row_map) {
    e_.load(row_, at(row_map_, row_, 4), IndexType::int32);
    e_.jump_if(row_, Cond::above_equal, e_.arg(offsetof(Args, table.rows)), no_row);
  }
  e_.mul_add(row_, stride_, table_);
}

void RowWalker::prefetch_bytes(std::size_t begin, std::size_t end, std::size_t alignment) {
  std::size_t covered = begin;
  for (std::size_t offset = begin; offset < end; offset += kCacheLine) {
    e_.prefetch(at(row_) + offset);
    covered = round_up(offset + 1, alignment);  // The earliest that this line can end.
  }
  if (covered < end) e_.prefetch(at(row_) + (end - 1));
}

void RowWalker::prefetch_first_rows() {
  const Emitter::Scope scope(e_);
  const Gp ahead = e_.gp(position_);
  const Gp stop = lookahead_limit_;
  const Label top = e_.label();
  const Label test = e_.label();
  e_.address(stop, at(position_) + distance_);
  e_.apply(IntOp::min, stop, e_.arg(offsetof(Args, end)));
  e_.sub(ahead, 1);
  e_.jump(test);
  e_.bind(top);
  find_row_ahead(index_at(ahead, 0), test);
  prefetch_bytes(0, std::min(rules_.row.row_bytes, kMaxWarmUpBytes), row_alignment_);
  e_.bind(test);
  e_.add(ahead, 1);
  e_.jump_if(ahead, Cond::below, stop, top);
}

// A row can be prefetched only once its entry in the map has arrived, so the entry is prefetched
// twice as far ahead.
void RowWalker::prefetch_map_entry() {
  const Label done = e_.label();
  e_.jump_if(position_, Cond::above_equal, map_lookahead_limit_, done);
  e_.load(row_, index_at(position_, 2 * distance_), *spec_.index_type);
  e_.jump_if(row_, Cond::above_equal, index_limit_, done);
  e_.prefetch(at(row_map_, row_, 4));
  e_.bind(done);
}

// Each pass fetches only the slice that it sums, which spreads the misses evenly over time.
void RowWalker::prefetch_slice(const Slice& slice) {
  const ref::RowGeometry& row = rules_.row;
  const Label done = e_.label();
  e_.jump_if(position_, Cond::above_equal, lookahead_limit_, done);
  find_row_ahead(index_at(position_, distance_), done);
  const std::size_t bytes = row.bytes_of(slice.columns);
  if (slice.is_last) {
    const auto offset = static_cast<std::size_t>(slice.byte_offset.constant);
    prefetch_bytes(offset == 0 ? 0 : row.values_offset + offset, row.row_bytes, row_alignment_);
  } else {
    if (row.quantized()) e_.prefetch(terms());
    e_.add(row_, slice.byte_offset);
    prefetch_bytes(row.values_offset, row.values_offset + bytes, std::gcd(row_alignment_, bytes));
  }
  e_.bind(done);
}

Label RowWalker::on_bad_row(const Slice& slice, bool minus_one_is_pruned, Label no_row) {
  if (!minus_one_is_pruned && !rules_.skips_bad_indices) return failed_;
  // Every slice meets the same indices, so only one of them counts.
  return e_.out_of_line([this, minus_one_is_pruned, no_row, counts = slice.is_last] {
    if (minus_one_is_pruned) e_.jump_if(row_, Cond::equal, -1, no_row);
    if (rules_.skips_bad_indices && counts) e_.add(skipped_, 1);
    e_.jump(rules_.skips_bad_indices ? no_row : failed_);
  });
}

void RowWalker::next_row(const Slice& slice, Label no_row) {
  if (distance_ != 0 && rules_.has_row_map) prefetch_map_entry();
  if (distance_ != 0) prefetch_slice(slice);
  if (spec_.index_type) {
    e_.load(row_, index_at(position_, 0), *spec_.index_type);
  } else {
    e_.mov(row_, position_);
  }
  e_.add(position_, 1);
  if (rules_.has_padding) {
    const Label padding = rules_.mode != Pooling::mean ? no_row : e_.out_of_line([this, no_row] {
      e_.add(divisor_, -1);
      e_.jump(no_row);
    });
    e_.jump_if(row_, Cond::equal, e_.arg(offsetof(Args, table.padding_idx)), padding);
  }
  e_.jump_if(row_, Cond::above_equal, index_limit_,
             on_bad_row(slice, rules_.prunes_minus_one, no_row));
  if (rules_.has_row_map) {
    e_.load(row_, at(row_map_, row_, 4), IndexType::int32);
    e_.jump_if(row_, Cond::above_equal, e_.arg(offsetof(Args, table.rows)),
               on_bad_row(slice, true, no_row));
  }
  e_.mul_add(row_, stride_, table_);
}

Mem RowWalker::values(const Slice& slice) {
  const Mem first = at(row_) + rules_.row.values_offset;
  if (slice.is_last) return first + slice.byte_offset.constant;
  e_.add(row_, slice.byte_offset);
  return first;
}

}  // namespace quantjit::jit
