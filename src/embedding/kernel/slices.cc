#include "embedding/kernel/slices.h"

#include <bit>

#include "base/checks.h"
#include "base/cpu_facts.h"

namespace quantjit::jit {
namespace {

/// Gives the fewest slices, of nearly equal width. Where rows come from memory, a slice is
/// whole cache lines or an even part of one, so that every pass fetches as much as it pools.
std::size_t slice_width(const LookupSpec& spec, std::size_t lanes, std::size_t max_vectors) {
  const ref::RowGeometry& row = spec.rules.row;
  const std::size_t most = max_vectors * lanes;
  if (row.dim <= most) return row.dim;
  const std::size_t line_columns = 8 * kCacheLine / row.bits;
  const std::size_t unit =
      spec.lookahead.waits_for_memory ? std::min(line_columns, std::bit_floor(most)) : lanes;
  const std::size_t slices = ceil_div(row.dim, most / unit * unit);
  return round_up(ceil_div(row.dim, slices), unit);
}

/// One offset in each cache line that the bytes from `begin` up to `end` may touch.
std::vector<std::size_t> offsets_covering(std::size_t begin, std::size_t end,
                                          std::size_t alignment) {
  std::vector<std::size_t> offsets;
  for (std::size_t offset = begin; offset < end; offset += kCacheLine) offsets.push_back(offset);
  const std::size_t earliest_line_end = round_up(offsets.back() + 1, alignment);
  if (earliest_line_end < end) offsets.push_back(end - 1);
  return offsets;
}

/// A later pass leaves out the line that it shares with the pass before it.
std::vector<std::size_t> offsets_to_prefetch(const LookupSpec& spec, const SliceRun& run,
                                             bool is_backward) {
  const ref::RowGeometry& row = spec.rules.row;
  const std::size_t begin = row.values_offset + row.bytes_of(run.first_column);
  const std::size_t end = begin + row.bytes_of(run.columns);
  const std::size_t alignment = spec.lookahead.row_alignment;
  if (run.is_first)
    return is_backward ? offsets_covering(begin, row.row_bytes, alignment)
                       : offsets_covering(0, end, alignment);
  std::vector<std::size_t> offsets;
  for (std::size_t done = 0; begin + done < end; done += kCacheLine)
    offsets.push_back(is_backward ? begin + done : end - 1 - done);
  return offsets;
}

}  // namespace

std::vector<SliceRun> plan_slices(const LookupSpec& spec, std::size_t lanes,
                                  std::size_t max_vectors) {
  const ref::RowGeometry& row = spec.rules.row;
  const std::size_t width = slice_width(spec, lanes, max_vectors);
  const std::size_t last = (row.dim - 1) / width;
  const auto step = static_cast<std::ptrdiff_t>(width);
  const bool is_backward = row.terms_offset != 0;
  const SliceRun tail{row.dim - last * width, last * width};
  std::vector<SliceRun> runs;
  if (is_backward) {
    runs = {tail, {width, (last - 1) * width, last, -step}};
  } else if (tail.columns == width) {
    runs = {{width, 0}, {width, width, last, step}};
  } else {
    runs = {{width, 0}, {width, width, last - 1, step}, tail};
  }
  std::erase_if(runs, [](const SliceRun& run) { return run.passes == 0; });
  runs.front().is_first = true;
  for (SliceRun& run : runs) run.prefetch_offsets = offsets_to_prefetch(spec, run, is_backward);
  return runs;
}

}  // namespace quantjit::jit
