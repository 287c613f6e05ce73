// Facts about the CPU that guide tuning. They never change a result.
#pragma once

#include <cstddef>

namespace quantjit {

constexpr std::size_t kCacheLine = 64;

struct CpuFacts {
  std::size_t l1_bytes = std::size_t{32} << 10;
  std::size_t l2_bytes = std::size_t{512} << 10;
  /// An older or in-order core, which keeps few cache misses in flight.
  bool shallow_miss_queue = true;
  /// False if cpuinfo is missing or cannot read the system, so that the defaults above apply.
  bool detected = false;
};

const CpuFacts& cpu_facts();

/// Lets tests reach every tuning with small inputs. No other thread may be making a plan.
void override_cpu_facts(const CpuFacts& facts);

}  // namespace quantjit
