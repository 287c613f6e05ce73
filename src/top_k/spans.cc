#include "top_k/spans.h"

#include <bit>
#include <tuple>

#include "top_k/ranking.h"

namespace quantjit {

// A long chunk suits the prefetchers and a disk, and many chunks keep all threads busy to the end.
Chunks::Chunks(std::size_t rows)
    : rows_(rows),
      chunk_rows_(kLongestSpan * std::clamp<std::size_t>(rows / kLongestSpan / 256, 2, 32)),
      count_(ceil_div(rows, chunk_rows_)),
      stride_(ranking::scattering_stride(count_)) {}

std::pair<std::size_t, std::size_t> Chunks::take() {
  const std::size_t turn = taken_.fetch_add(1, std::memory_order_relaxed);
  if (turn >= count_) return {};
  const std::size_t first = turn * stride_ % count_ * chunk_rows_;
  return {first, std::min(first + chunk_rows_, rows_)};
}

SpanReader::SpanReader(const SearchDesc& desc, const AllowMask& allow, Chunks& chunks)
    : table_(desc.table.packed().data()),
      stride_(desc.row.stride),
      span_rows_(span_rows(desc.row)),
      allow_(allow),
      chunks_(chunks) {}

std::size_t SpanReader::span_rows(const ref::RowGeometry& row) {
  constexpr std::size_t kCachedBytes = std::size_t{28} << 10;
  std::size_t rows = kLongestSpan;
  while (rows > kWordRows && rows * row.row_bytes > kCachedBytes)
    rows = std::max(rows / 2 / kWordRows, std::size_t{1}) * kWordRows;
  return rows;
}

void SpanReader::read(RowSpan& span) {
  span.count = 0;
  while (span.count == 0) {
    if (next_ >= end_) std::tie(next_, end_) = chunks_.take();
    if (next_ >= end_) return;
    for (; next_ < end_ && span.count + kWordRows <= span_rows_; next_ += kWordRows)
      add_rows(span, allow_.common_word(next_));
  }
}

void SpanReader::add_rows(RowSpan& span, std::uint64_t word) const {
  std::uint32_t* numbers = span.numbers.data() + span.count;
  const std::uint8_t** addresses = span.addresses.data() + span.count;
  const auto first = static_cast<std::uint32_t>(next_);
  const std::uint8_t* address = table_ + next_ * stride_;
  const std::size_t stride = stride_;
  if (~word == 0) {  // These loops are so simple that the compiler turns them into vectors.
#pragma GCC unroll 4
    for (std::uint32_t i = 0; i < kWordRows; ++i) numbers[i] = first + i;
#pragma GCC unroll 4
    for (std::size_t i = 0, offset = 0; i < kWordRows; ++i, offset += stride)
      addresses[i] = address + offset;
    span.count += kWordRows;
    return;
  }
  std::size_t count = 0;
  for (; word != 0; word &= word - 1, ++count) {
    const auto bit = static_cast<std::uint32_t>(std::countr_zero(word));
    numbers[count] = first + bit;
    addresses[count] = address + bit * stride;
  }
  span.count += count;
}

}  // namespace quantjit
