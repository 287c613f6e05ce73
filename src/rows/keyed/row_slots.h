// The memory of a keyed table's rows. A slot holds a key and then its row, and never moves.
//
// The table grows by adding segments, each a seventh to a quarter as large as all before it. So
// growing copies no row, and pages that no row has reached yet take no memory.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <memory>
#include <vector>

#include "base/prefetch.h"
#include "ref/floats.h"

namespace quantjit {

class RowSlots {
 public:
  /// One word tells which of this many slots are in use. They lie in one segment.
  static constexpr std::size_t kWordSlots = 64;
  static constexpr std::size_t kMostSlots = 4'000'000'000;

  explicit RowSlots(std::size_t row_bytes) : slot_bytes_(sizeof(std::int64_t) + row_bytes) {}

  // For readers too.

  std::size_t slot_bytes() const { return slot_bytes_; }
  std::uint8_t* row(std::size_t slot) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the origin lies outside the segment
    return reinterpret_cast<std::uint8_t*>(origins_[segment_of(slot)] + slot * slot_bytes_);
  }
  static std::int64_t key_beside(const std::uint8_t* row) {
    return ref::load<std::int64_t>(row - sizeof(std::int64_t));
  }
  static void prefetch(const std::uint8_t* row, std::size_t slot_bytes) {
    prefetch_bytes<true>(row - sizeof(std::int64_t), slot_bytes);
  }
  /// No slot from this one on has been used yet.
  std::size_t end() const { return end_.load(std::memory_order_acquire); }
  /// The bits of the slots from `first` on, which is below `end()`.
  std::uint64_t used_word(std::size_t first) const {
    return word_of(first).load(std::memory_order_acquire);
  }

  // For the writer.

  /// After this, nothing can fail in that many calls of `fill` and of `release`.
  void make_room(std::size_t filled, std::size_t released);
  /// Writes a free slot, marks it as used, and returns it.
  std::uint32_t fill(std::int64_t key, const std::uint8_t* values);
  /// Readers may still look at the slot, so it becomes free only at `recycle`.
  void release(std::uint32_t slot);
  void recycle() { reusable_ = free_.size(); }

  template <class Visit>
  void for_each_used(const Visit& visit) const {
    for (std::size_t first = 0; first < end(); first += kWordSlots) {
      for (std::uint64_t bits = used_word(first); bits != 0; bits &= bits - 1)
        visit(static_cast<std::uint32_t>(first) + static_cast<unsigned>(std::countr_zero(bits)));
    }
  }
  std::vector<std::span<const std::uint8_t>> memory() const;

 private:
  static constexpr std::size_t kSegments = 100;

  /// Like a float with two bits of mantissa: there are four segments for each power of two.
  static std::size_t segment_of(std::size_t slot) {
    const std::size_t word = slot / kWordSlots + 4;
    const std::size_t exponent = std::bit_width(word) - 3;
    return 4 * exponent + (word >> exponent) - 4;
  }
  static std::size_t first_slot_of(std::size_t segment) {
    return (((segment % 4 + 4) << segment / 4) - 4) * kWordSlots;
  }
  std::atomic<std::uint64_t>& word_of(std::size_t slot) const;

  std::size_t slot_bytes_;
  /// Where the row of slot 0 would be, if the segment reached back to it.
  std::array<std::uintptr_t, kSegments> origins_{};
  /// Each starts with its words, and its slots follow.
  std::array<std::shared_ptr<std::uint8_t>, kSegments> segments_;
  std::size_t segment_count_ = 0;
  // The writer changes what follows with every key, so it is kept off the readers' lines.
  alignas(kCacheLine) std::atomic<std::size_t> end_ = 0;
  std::vector<std::uint32_t> free_;
  std::size_t reusable_ = 0;  ///< How many of `free_`, from its start, no reader can see any more.
};

}  // namespace quantjit
