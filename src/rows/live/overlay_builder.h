#pragma once

#include <algorithm>
#include <bit>
#include <vector>

#include "ref/overlay.h"

namespace quantjit {

/// Owns and fills an overlay. Only the constructor allocates.
class OverlayBuilder {
 public:
  /// With this many slots for each row, 15 lookups in 16 find their slot empty.
  static constexpr std::size_t kSlotsPerRow = 16;
  static constexpr std::size_t kMostRows = (1 << (64 - ref::Overlay::kHashShift)) / kSlotsPerRow;

  explicit OverlayBuilder(std::size_t capacity)
      : slots_(std::bit_ceil(capacity * kSlotsPerRow)), entries_(capacity + 1) {}
  OverlayBuilder(const OverlayBuilder&) = delete;
  OverlayBuilder& operator=(const OverlayBuilder&) = delete;

  const ref::Overlay& overlay() const { return overlay_; }

  void clear() {
    for (; size_ != 0; --size_) slots_[overlay_.slot_of(entries_[size_].row)] = 0;
  }

  /// Replaces an earlier entry for the same row.
  void add(std::uint64_t row, std::uint64_t offset) {
    if (const std::size_t earlier = overlay_.find(row)) {
      entries_[earlier].offset = offset;
      return;
    }
    std::uint32_t& slot = slots_[overlay_.slot_of(row)];
    entries_[++size_] = {row, offset, slot};
    slot = size_;
  }

 private:
  std::vector<std::uint32_t> slots_;
  std::vector<ref::OverlayEntry> entries_;
  std::uint32_t size_ = 0;
  ref::Overlay overlay_{slots_.data(), slots_.size() - 1, entries_.data()};
};

}  // namespace quantjit
