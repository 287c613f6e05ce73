#include "base/cpu_facts.h"

#include <cpuinfo_names.h>
// The names must come first.
#include <cpuinfo.h>

#include <mutex>

namespace quantjit {
namespace {

MissQueue miss_queue_of(const cpuinfo_core& core) {
  switch (core.uarch) {
    case cpuinfo_uarch_haswell:
    case cpuinfo_uarch_broadwell:
    case cpuinfo_uarch_sky_lake:
    case cpuinfo_uarch_cortex_a53:
    case cpuinfo_uarch_cortex_a55:
    case cpuinfo_uarch_cortex_a72:
    case cpuinfo_uarch_neoverse_n1: return MissQueue::shallow;
    case cpuinfo_uarch_zen:
    case cpuinfo_uarch_zen2:
    case cpuinfo_uarch_zen3: return MissQueue::lossy;
    case cpuinfo_uarch_zen4: return MissQueue::deeper_in_l2;
    default: return core.vendor == cpuinfo_vendor_intel ? MissQueue::deeper_in_l2 : MissQueue::deep;
  }
}

CpuFacts read_facts() {
  if (!cpuinfo_initialize() || cpuinfo_get_core(0) == nullptr) return {};
  const cpuinfo_core& core = *cpuinfo_get_core(0);
  CpuFacts facts{.miss_queue = miss_queue_of(core)};
  if (facts.miss_queue == MissQueue::lossy) facts.near_cache_factor = 48;
  if (core.uarch == cpuinfo_uarch_zen4) {
    facts.near_cache_factor = 16;
    facts.rows_ahead_in_cache = 12;
    facts.splits_wide_vectors = true;
  } else if (core.uarch == cpuinfo_uarch_zen5) {
    // A shorter distance is faster while L3 holds every row, but much slower once it misses a few.
    facts.near_cache_factor = 4;
    facts.rows_ahead_in_cache = 32;
  }
  const cpuinfo_cache* l1 = cpuinfo_get_l1d_cache(0);
  const cpuinfo_cache* l2 = cpuinfo_get_l2_cache(0);
  if (l1 == nullptr || l2 == nullptr) return facts;
  facts.l1_bytes = l1->size;
  facts.l2_bytes = l2->size;
  facts.knows_caches = true;
  return facts;
}

CpuFacts& stored_facts() {
  static constinit std::once_flag once;
  static constinit CpuFacts facts;
  std::call_once(once, [] { facts = read_facts(); });
  return facts;
}

}  // namespace

const CpuFacts& cpu_facts() { return stored_facts(); }

void override_cpu_facts(const CpuFacts& facts) { stored_facts() = facts; }

}  // namespace quantjit
