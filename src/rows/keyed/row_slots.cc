#include "rows/keyed/row_slots.h"

#include <cstring>

#include "base/checks.h"
#include "base/pages.h"

namespace quantjit {
namespace {

std::size_t word_bytes_for(std::size_t slots) { return round_up(slots / 8, kCacheLine); }

}  // namespace

std::atomic<std::uint64_t>& RowSlots::word_of(std::size_t slot) const {
  const std::size_t segment = segment_of(slot);
  auto* words = reinterpret_cast<std::atomic<std::uint64_t>*>(segments_[segment].get());
  return words[(slot - first_slot_of(segment)) / kWordSlots];
}

void RowSlots::make_room(std::size_t filled, std::size_t released) {
  const std::size_t needed = end() + filled - std::min(filled, reusable_);
  require(needed <= kMostSlots, "a keyed table holds at most ", kMostSlots, " keys");
  for (; first_slot_of(segment_count_) < needed; ++segment_count_) {
    const std::size_t first = first_slot_of(segment_count_);
    const std::size_t slots = first_slot_of(segment_count_ + 1) - first;
    segments_[segment_count_] = allocate_pages(word_bytes_for(slots) + slots * slot_bytes_);
    origins_[segment_count_] = reinterpret_cast<std::uintptr_t>(segments_[segment_count_].get()) +
                               word_bytes_for(slots) + sizeof(std::int64_t) - first * slot_bytes_;
  }
  if (const std::size_t listed = free_.size() + released; listed > free_.capacity())
    free_.reserve(listed + listed / 2);
}

std::uint32_t RowSlots::fill(std::int64_t key, const std::uint8_t* values) {
  std::size_t slot = end();
  if (reusable_ != 0) {
    slot = std::exchange(free_[--reusable_], free_.back());
    free_.pop_back();
    constexpr std::size_t kAhead = 8;
    if (reusable_ >= kAhead) prefetch(row(free_[reusable_ - kAhead]), slot_bytes_);
  }
  ref::store(row(slot) - sizeof(key), 0, key);
  std::memcpy(row(slot), values, slot_bytes_ - sizeof(key));
  std::atomic<std::uint64_t>& word = word_of(slot);
  word.store(word.load(std::memory_order_relaxed) | std::uint64_t{1} << slot % kWordSlots,
             std::memory_order_release);
  if (slot == end()) end_.store(slot + 1, std::memory_order_release);
  return static_cast<std::uint32_t>(slot);
}

void RowSlots::release(std::uint32_t slot) {
  std::atomic<std::uint64_t>& word = word_of(slot);
  word.store(word.load(std::memory_order_relaxed) & ~(std::uint64_t{1} << slot % kWordSlots),
             std::memory_order_release);
  free_.push_back(slot);
}

std::vector<std::span<const std::uint8_t>> RowSlots::memory() const {
  std::vector<std::span<const std::uint8_t>> parts;
  for (std::size_t i = 0; i < segment_count_; ++i) {
    const std::size_t slots = first_slot_of(i + 1) - first_slot_of(i);
    parts.emplace_back(segments_[i].get(), word_bytes_for(slots) + slots * slot_bytes_);
  }
  return parts;
}

}  // namespace quantjit
