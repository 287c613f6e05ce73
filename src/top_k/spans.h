// A search takes the table in spans: short lists of allowed rows, which stay in the cache while all
// queries meet them. Threads take chunks of the table in turn, and cut those into spans.
#pragma once

#include <array>
#include <atomic>

#include "top_k/filters.h"

namespace quantjit {

constexpr std::size_t kLongestSpan = 6 * kWordRows;
/// Kernels take a list in whole tiles and vectors, whose sizes all divide this.
constexpr std::size_t kListMultiple = 96;
static_assert(kLongestSpan % kListMultiple == 0);

struct RowSpan {
  void add(std::uint32_t number, const std::uint8_t* address) {
    numbers[count] = number;
    addresses[count++] = address;
  }

  std::size_t count;
  std::array<std::uint32_t, kLongestSpan> numbers;
  /// Those past `count` are only prefetched.
  std::array<const std::uint8_t*, kLongestSpan> addresses;
};

/// The chunks of one pass over the table.
class Chunks {
 public:
  explicit Chunks(std::size_t rows);

  std::size_t count() const { return count_; }
  /// The rows from the first up to the second. Once all chunks are taken, there are none.
  std::pair<std::size_t, std::size_t> take();

 private:
  std::size_t rows_;
  std::size_t chunk_rows_;
  std::size_t count_;
  std::size_t stride_;
  std::atomic<std::size_t> taken_ = 0;
};

/// One thread's way through the table.
class SpanReader {
 public:
  SpanReader(const SearchDesc& desc, const AllowMask& allow, Chunks& chunks);

  /// The most rows in a span of this table.
  static std::size_t span_rows(const ref::RowGeometry& row);

  /// Leaves the span empty at the end. Unless the queries share a mask, its rows are consecutive.
  void read(RowSpan& span);

 private:
  void add_rows(RowSpan& span, std::uint64_t word) const;

  const std::uint8_t* table_;
  std::size_t stride_;
  std::size_t span_rows_;
  const AllowMask& allow_;
  Chunks& chunks_;
  std::size_t next_ = 0;
  std::size_t end_ = 0;
};

}  // namespace quantjit
