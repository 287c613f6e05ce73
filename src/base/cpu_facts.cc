// cpuinfo is loaded at run time with RTLD_DEEPBIND, so that it calls only its own functions.
// libtorch exports another version of it, with other struct layouts, and linking both makes each
// side misread the CPU.
#include "base/cpu_facts.h"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <mutex>

#include "base/error.h"
#include "base/system_files.h"

#if __has_include(<cpuinfo.h>)
#include <cpuinfo.h>
#define QUANTJIT_HAS_CPUINFO
#endif

namespace quantjit {
namespace {

/// Only the first source that knows both sizes counts.
void take_sizes(CpuFacts& facts, long l1_bytes, long l2_bytes, std::string_view source) {
  if (!facts.source.empty() || l1_bytes <= 0 || l2_bytes <= 0) return;
  facts.l1_bytes = static_cast<std::size_t>(l1_bytes);
  facts.l2_bytes = static_cast<std::size_t>(l2_bytes);
  facts.source = source;
}

#ifdef QUANTJIT_HAS_CPUINFO

MissQueue miss_queue_of(cpuinfo_uarch uarch) {
  switch (uarch) {
    case cpuinfo_uarch_haswell:
    case cpuinfo_uarch_broadwell:
    case cpuinfo_uarch_sky_lake:
    case cpuinfo_uarch_cortex_a53:
    case cpuinfo_uarch_cortex_a55:
    case cpuinfo_uarch_cortex_a72:
    case cpuinfo_uarch_neoverse_n1: return MissQueue::shallow;
    default: return MissQueue::deep;
  }
}

bool may_load_cpuinfo() {
  // Sanitizer runtimes abort on RTLD_DEEPBIND, and cpuinfo prints errors where /sys is hidden.
  return dlsym(RTLD_DEFAULT, "__sanitizer_print_stack_trace") == nullptr &&
         access("/sys/devices/system/cpu/possible", R_OK) == 0 &&
         access("/sys/devices/system/cpu/present", R_OK) == 0 &&
         access("/sys/devices/system/cpu/kernel_max", R_OK) == 0 &&
         access("/proc/cpuinfo", R_OK) == 0;
}

template <class Function>
Function* find(void* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(library, name));
}

CpuFacts ask_cpuinfo() {
  CpuFacts facts;
  if (!may_load_cpuinfo()) return facts;
  // Never closed: cpuinfo does not free its tables.
  void* library = dlopen("libcpuinfo.so.0", RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  if (library == nullptr) return facts;
  auto* initialize = find<decltype(cpuinfo_initialize)>(library, "cpuinfo_initialize");
  auto* l1 = find<decltype(cpuinfo_get_l1d_cache)>(library, "cpuinfo_get_l1d_cache");
  auto* l2 = find<decltype(cpuinfo_get_l2_cache)>(library, "cpuinfo_get_l2_cache");
  auto* core = find<decltype(cpuinfo_get_uarch)>(library, "cpuinfo_get_uarch");
  if (initialize == nullptr || l1 == nullptr || l2 == nullptr || core == nullptr) return facts;
  if (!initialize()) return facts;

  if (l1(0) != nullptr && l2(0) != nullptr) take_sizes(facts, l1(0)->size, l2(0)->size, "cpuinfo");
  if (core(0) != nullptr) facts.miss_queue = miss_queue_of(core(0)->uarch);
  return facts;
}

#else

CpuFacts ask_cpuinfo() { return {}; }

#endif

/// Needs no library: AMD's cores before Zen 4 are those without AVX-512.
bool is_early_zen() {
#ifdef __x86_64__
  __builtin_cpu_init();
  return __builtin_cpu_is("amd") && !__builtin_cpu_supports("avx512f");
#else
  return false;
#endif
}

/// Family 19h holds both Zen 3 and Zen 4.
bool is_intel_or_zen4() {
#ifdef __x86_64__
  __builtin_cpu_init();
  return __builtin_cpu_is("intel") || (!is_early_zen() && __builtin_cpu_is("amdfam19h"));
#else
  return false;
#endif
}

/// The size of the first CPU's data cache at this level, or 0.
long sysfs_cache_size(std::size_t level) {
  for (int index = 0; index < 8; ++index) {
    const std::string folder = concat("/sys/devices/system/cpu/cpu0/cache/index", index);
    if (read_system_number(folder + "/level") == level &&
        !read_system_file(folder + "/type").starts_with("Instruction"))
      return static_cast<long>(read_system_number(folder + "/size"));
  }
  return 0;
}

CpuFacts read_facts() {
  CpuFacts facts = ask_cpuinfo();
  if (facts.source.empty()) take_sizes(facts, sysfs_cache_size(1), sysfs_cache_size(2), "sysfs");
#ifdef _SC_LEVEL1_DCACHE_SIZE
  take_sizes(facts, sysconf(_SC_LEVEL1_DCACHE_SIZE), sysconf(_SC_LEVEL2_CACHE_SIZE), "sysconf");
#endif
  if (is_early_zen()) facts.miss_queue = MissQueue::lossy;
  if (is_intel_or_zen4() && facts.miss_queue == MissQueue::deep)
    facts.miss_queue = MissQueue::deeper_in_l2;
  return facts;
}

CpuFacts& stored_facts() {
  static constinit std::once_flag once;
  static constinit CpuFacts facts;
  static constinit std::atomic<bool> known = false;
  if (!known) {
    // Not under `once`: this waits for the loader's lock, whose holder may be making a plan.
    const CpuFacts found = read_facts();
    std::call_once(once, [&] { facts = found; });
    known = true;
  }
  return facts;
}

}  // namespace

const CpuFacts& cpu_facts() { return stored_facts(); }

void override_cpu_facts(const CpuFacts& facts) { stored_facts() = facts; }

}  // namespace quantjit
