#include "top_k/spans.h"

#include <bit>
#include <tuple>

#include "ref/embedding.h"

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
    : live_(LiveRows::of(desc.table)),
      table_(desc.table.packed().data()),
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
      span.add_word(next_, allow_.common_word(next_), table_ + next_ * stride_, stride_);
  }
}

void SpanReader::open(RowSpan& span) {
  if (live_ == nullptr) return;
  const ref::Table table{.data = table_, .overlay = reader_.emplace(*live_).overlay()};
  for (std::size_t i = 0; table.overlay != nullptr && i < span.count; ++i)
    span.addresses[i] = ref::address_of(table, span.numbers[i], stride_);
}

void RowSpan::add_word(std::size_t first_number, std::uint64_t word, const std::uint8_t* address,
                       std::size_t stride) {
  std::uint32_t* new_numbers = numbers.data() + count;
  const std::uint8_t** new_addresses = addresses.data() + count;
  const auto first = static_cast<std::uint32_t>(first_number);
  if (~word == 0) {  // These loops are so simple that the compiler turns them into vectors.
#pragma GCC unroll 4
    for (std::uint32_t i = 0; i < kWordRows; ++i) new_numbers[i] = first + i;
#pragma GCC unroll 4
    for (std::size_t i = 0, offset = 0; i < kWordRows; ++i, offset += stride)
      new_addresses[i] = address + offset;
    count += kWordRows;
    return;
  }
  std::size_t added = 0;
  for (; word != 0; word &= word - 1, ++added) {
    const auto bit = static_cast<std::uint32_t>(std::countr_zero(word));
    new_numbers[added] = first + bit;
    new_addresses[added] = address + bit * stride;
  }
  count += added;
}

}  // namespace quantjit
