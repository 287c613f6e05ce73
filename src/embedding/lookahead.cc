#include "embedding/lookahead.h"

#include <algorithm>
#include <numeric>

#include "base/cpu_facts.h"

namespace quantjit {
namespace {

/// Enough to hide a read from L2.
constexpr std::size_t kRowsAheadInL2 = 4;
constexpr std::size_t kLeastRowsAhead = 8;

// Both were measured on Zen 3, which drops the prefetches of a burst that it has no room for. A
// short call is little more than such a burst.
constexpr std::size_t kShallowQueueLines = 48;
constexpr std::size_t kShallowBurstLines = 28;

/// How many rows touch this many cache lines. Bytes that start anywhere in a line touch, on
/// average, one line more than they fill. Alignment reduces that excess.
std::size_t rows_in(std::size_t lines, std::size_t row_bytes, std::size_t alignment) {
  return std::max(lines * kCacheLine / (row_bytes + kCacheLine - alignment), kLeastRowsAhead);
}

Lookahead lookahead_in_memory(std::size_t row_bytes, std::size_t alignment) {
  const CpuFacts& cpu = cpu_facts();
  if (!cpu.shallow_miss_queue) {
    // A miss costs a page walk and a trip to memory, a hundred rows' worth of arithmetic or more.
    // So fetch as far ahead as the L1 cache can hold with room to spare.
    const std::size_t rows = rows_in(cpu.l1_bytes / kCacheLine / 4, row_bytes, alignment);
    return {rows, rows, alignment, true};
  }
  // A pass prefetches only its own slice: one line if rows start on lines, and otherwise two.
  const std::size_t rows =
      kShallowQueueLines / (alignment >= std::min(row_bytes, kCacheLine) ? 1 : 2);
  return {rows, std::min(rows_in(kShallowBurstLines, row_bytes, alignment), kShallowQueueLines / 2),
          alignment, true};
}

}  // namespace

// In a table a little larger than L1, the few misses cost less than prefetching would.
Residence residence_of(std::size_t table_bytes) {
  const CpuFacts& cpu = cpu_facts();
  if (table_bytes <= cpu.l1_bytes * 3 / 2) return Residence::l1;
  return table_bytes <= cpu.l2_bytes ? Residence::l2 : Residence::memory;
}

Lookahead choose_lookahead(const ref::RowGeometry& row, Residence residence,
                           std::uintptr_t table_address) {
  if (residence == Residence::l1) return {};
  const std::size_t alignment = std::gcd(std::gcd(row.stride, kCacheLine), table_address);
  if (residence == Residence::l2) return {kRowsAheadInL2, kRowsAheadInL2, alignment};
  return lookahead_in_memory(row.row_bytes, alignment);
}

}  // namespace quantjit
