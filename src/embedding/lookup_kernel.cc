#include "embedding/lookup_kernel.h"

#include <numeric>

#include "cpu_facts.h"

namespace quantjit {

bool is_cache_resident(std::size_t table_bytes) { return table_bytes <= cpu_facts().l2_bytes / 2; }

// A miss in a large table costs a page walk and a trip to memory, a hundred rows' worth of
// arithmetic or more. So fetch as far ahead as the L1 cache can hold with room to spare.
jit::Lookahead choose_lookahead(const ref::RowGeometry& row, std::uintptr_t table_address) {
  const CpuFacts& cpu = cpu_facts();
  const std::size_t lines = cpu.l1_bytes / kCacheLine / (cpu.shallow_miss_queue ? 8 : 4);
  return {.lines = lines,
          .row_alignment = std::gcd(std::gcd(row.stride, kCacheLine), table_address)};
}

}  // namespace quantjit
