#include "embedding/kernel/lookahead.h"

#include <algorithm>
#include <numeric>

#include "base/cpu_facts.h"

namespace quantjit {
namespace {

constexpr std::size_t kLeastRowsAhead = 8;

// This was measured on Zen 3. The further attempts put so many instructions between first
// prefetches that their page walks would no longer overlap, and the bursts make up for that.
constexpr Lookahead kForLossyQueue = {.rows = 40, .attempts = 3, .burst_rows = 16};

// These were measured on Emerald Rapids, where half or twice as many do nearly as well.
constexpr std::size_t kLinesAheadInL2 = 128;
constexpr std::size_t kRowsFromL2 = 8;

/// How many rows touch this many cache lines. Bytes that start anywhere in a line touch, on
/// average, one line more than they fill. Alignment reduces that excess.
std::size_t rows_in(std::size_t lines, std::size_t row_bytes, std::size_t alignment) {
  return std::max(lines * kCacheLine / (row_bytes + kCacheLine - alignment), kLeastRowsAhead);
}

Lookahead lookahead_in_memory(std::size_t row_bytes, std::size_t alignment) {
  const CpuFacts& cpu = cpu_facts();
  Lookahead chosen;
  if (cpu.miss_queue == MissQueue::lossy) {
    chosen = kForLossyQueue;
  } else if (cpu.miss_queue == MissQueue::deeper_in_l2) {
    chosen.rows = rows_in(kLinesAheadInL2, row_bytes, alignment);
    chosen.rows_into_l1 = std::min(kRowsFromL2, chosen.rows / 2);
  } else {
    // A miss costs a page walk and a trip to memory, a hundred rows' worth of arithmetic or more.
    // So fetch as far ahead as the L1 cache can hold with room to spare.
    const std::size_t lines =
        cpu.l1_bytes / kCacheLine / (cpu.miss_queue == MissQueue::deep ? 4 : 8);
    chosen.rows = rows_in(lines, row_bytes, alignment);
  }
  chosen.row_alignment = alignment;
  chosen.waits_for_memory = true;
  return chosen;
}

}  // namespace

// In a table a little larger than L1, the few misses cost less than prefetching would.
Residence residence_of(std::size_t table_bytes) {
  const CpuFacts& cpu = cpu_facts();
  if (table_bytes <= cpu.l1_bytes * 3 / 2) return Residence::l1;
  return table_bytes <= cpu.l2_bytes * cpu.near_cache_factor ? Residence::outer_cache
                                                             : Residence::memory;
}

Lookahead choose_lookahead(const ref::RowGeometry& row, Residence residence,
                           std::uintptr_t table_address) {
  if (residence == Residence::l1) return {};
  const std::size_t alignment = std::gcd(std::gcd(row.stride, kCacheLine), table_address);
  if (residence == Residence::memory) return lookahead_in_memory(row.row_bytes, alignment);
  return {.rows = cpu_facts().rows_ahead_in_cache, .row_alignment = alignment};
}

}  // namespace quantjit
