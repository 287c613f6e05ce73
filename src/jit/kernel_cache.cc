// Code is generated under the lock of one shard. That makes each kernel once, holds up few other
// shapes, and leaves no half-made entry for a fork to copy: fork takes all the locks first.
#include "jit/kernel_cache.h"

#include <pthread.h>

#include <array>
#include <mutex>

#include "base/error.h"
#include "base/recent_cache.h"
#include "jit/dump.h"
#include "jit/target.h"

namespace quantjit::jit {
namespace {

constexpr std::size_t kShards = 16;

struct Entries : RecentCache<Kernel, kRetainedKernels / kShards> {
  CodeArena arena;
};

// Constant-initialized and never freed, so global constructors and destructors may make plans.
struct Shard {
  std::mutex mutex;
  Entries* entries = nullptr;
};
constinit std::array<Shard, kShards> shards;

void lock_all() {
  for (Shard& shard : shards) shard.mutex.lock();
}

void unlock_all() {
  for (Shard& shard : shards) shard.mutex.unlock();
}

[[gnu::constructor(101)]] void watch_forks() { pthread_atfork(lock_all, unlock_all, unlock_all); }

KernelPtr build(Isa isa, const std::string& key, const std::function<Code(Emitter&)>& generate,
                CodeArena& arena) {
  const Code code = generate(*make_emitter(isa));
  auto kernel = std::make_shared<const Kernel>(code.bytes, arena);
  dump_if_asked(key, code, *kernel);
  return kernel;
}

}  // namespace

KernelPtr find_or_generate(Isa isa, const std::string& name,
                           const std::function<Code(Emitter&)>& generate) {
  const std::string key = concat(name, ".", isa_name(isa));
  Shard& shard = shards[std::hash<std::string>{}(key) % kShards];
  const std::lock_guard lock(shard.mutex);
  if (shard.entries == nullptr) shard.entries = new Entries;
  KernelPtr kernel = shard.entries->find(key);
  if (!kernel) {
    kernel = build(isa, key, generate, shard.entries->arena);
    shard.entries->insert(key, kernel);
  }
  return kernel;
}

}  // namespace quantjit::jit
