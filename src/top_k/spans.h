// A search takes the table in spans: short lists of allowed rows, which stay in the cache while all
// queries meet them. Threads take chunks of the table in turn, and cut those into spans.
#pragma once

#include <array>
#include <atomic>

#include "rows/live/live_rows.h"
#include "top_k/leaders.h"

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
  /// Adds those of kWordRows consecutive rows whose bits are set.
  void add_word(std::size_t first_number, std::uint64_t word, const std::uint8_t* address,
                std::size_t stride);

  std::size_t count;
  // For a keyed table: what the span was listed from, and when.
  std::size_t begin;
  std::size_t end;
  std::uint64_t erasures;
  /// The rows' numbers. In a keyed table they are slots, or places in the list of allowed keys.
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
class SpanSource {
 public:
  /// Lists the next rows, or leaves the span empty at the end. They may only be prefetched so far.
  virtual void read(RowSpan& span) = 0;
  /// From this until `close`, the span's rows do not change. It may drop some of them.
  virtual void open(RowSpan& span) = 0;
  virtual void close() = 0;
  /// Replaces the ids, which are numbers from an open span, by what the caller knows the rows as.
  virtual void name(std::span<Candidate> /*candidates*/) const {}

 protected:
  ~SpanSource() = default;
};

/// For a table with numbered rows.
class SpanReader final : public SpanSource {
 public:
  SpanReader(const SearchDesc& desc, const AllowMask& allow, Chunks& chunks);

  /// The most rows in a span of this table.
  static std::size_t span_rows(const ref::RowGeometry& row);

  /// Unless the queries share a mask, the rows are consecutive.
  void read(RowSpan& span) override;
  void open(RowSpan& span) override;
  void close() override { reader_.reset(); }

 private:
  LiveRows* live_;
  std::optional<LiveRows::Reader> reader_;
  const std::uint8_t* table_;
  std::size_t stride_;
  std::size_t span_rows_;
  const AllowMask& allow_;
  Chunks& chunks_;
  std::size_t next_ = 0;
  std::size_t end_ = 0;
};

}  // namespace quantjit
