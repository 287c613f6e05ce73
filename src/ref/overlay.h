// An overlay holds rows that stand in for some of a table's. It is a chained hash table, laid out
// for generated code to search:
//
//     slots     | 0 | 2 | 0 | 0 | 1 | 0 |      the number of a chain's first entry; 0 for none
//                     |           |
//     entries   | unused | row, offset, next | row, offset, next | ...
#pragma once

#include <cstddef>
#include <cstdint>

namespace quantjit::ref {

struct OverlayEntry {
  std::uint64_t row;
  std::uint64_t offset;  ///< From the table's first byte to the stand-in's, modulo 2^64.
  std::uint64_t next;
};

struct Overlay {
  // Fibonacci hashing keeps rows at regular intervals from sharing a slot.
  static constexpr std::uint64_t kHashFactor = 0x9e3779b97f4a7c15;
  static constexpr unsigned kHashShift = 48;

  std::size_t slot_of(std::uint64_t row) const { return (row * kHashFactor >> kHashShift) & mask; }

  /// The number of the row's entry, or 0 if it has none.
  std::size_t find(std::uint64_t row) const {
    std::uint64_t number = slots[slot_of(row)];
    while (number != 0 && entries[number].row != row) number = entries[number].next;
    return number;
  }

  const std::uint32_t* slots = nullptr;
  std::uint64_t mask = 0;  ///< One less than the number of slots, which is a power of two.
  const OverlayEntry* entries = nullptr;
};

}  // namespace quantjit::ref
