// Facts about the CPU that guide tuning. They never change a result.
#pragma once

#include <cstddef>

namespace quantjit {

constexpr std::size_t kCacheLine = 64;

/// How a core treats many cache misses at once.
enum class MissQueue {
  deep,
  shallow,       ///< An older or in-order core, which keeps few in flight.
  lossy,         ///< It drops the prefetches that it has no room for.
  deeper_in_l2,  ///< It keeps more prefetches in flight if they are for L2 only.
};

struct CpuFacts {
  std::size_t l1_bytes = std::size_t{32} << 10;
  std::size_t l2_bytes = std::size_t{512} << 10;
  MissQueue miss_queue = MissQueue::deep;
  bool knows_caches = false;  ///< Otherwise their sizes are the defaults.
  /// A table up to this many times the size of L2 is as good as cached. Zen's L3 is that near.
  std::size_t near_cache_factor = 1;
  /// How many lookups ahead such a table's rows are prefetched.
  std::size_t rows_ahead_in_cache = 24;
  /// Whether a 512-bit instruction runs as two halves, one after the other.
  bool splits_wide_vectors = false;
  /// With fewer rows or multiply-adds than these, a product is faster with VNNI than with AMX.
  std::size_t least_tile_rows = 5;
  std::size_t least_tile_cost = std::size_t{1} << 17;
};

const CpuFacts& cpu_facts();

/// Lets tests reach every tuning with small inputs. No other thread may be making a plan.
void override_cpu_facts(const CpuFacts& facts);

}  // namespace quantjit
