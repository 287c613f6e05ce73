// Lets a writer wait out the readers that are under way, while new ones keep coming. In the terms
// of read-copy-update, that wait is a grace period.
#pragma once

#include <pthread.h>

#include <array>
#include <atomic>
#include <cstdint>

#include "threads/waiting.h"

namespace quantjit {

class ReaderCount {
 public:
  using Counter = std::atomic<std::uint32_t>;

  /// Counts the calling thread as a reader for as long as this lives. It never waits.
  class Entry {
   public:
    explicit Entry(ReaderCount& count)
        : counter_(count.own_shard().counters[count.side_.load(std::memory_order_relaxed)]) {
      ++counter_;
    }
    ~Entry() { counter_.fetch_sub(1, std::memory_order_release); }
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;

   private:
    Counter& counter_;
  };

  /// Returns once every reader that entered before the call has left. One thread at a time may call
  /// it. A reader may be on either side, so both are drained, each while new readers take the
  /// other.
  void wait_for_earlier_readers() {
    const unsigned side = side_;
    drain(1 - side);
    side_ = 1 - side;
    drain(side);
  }

  /// For the child of a fork, where the other threads' readers will never leave.
  void reset() {
    for (Shard& shard : shards_) {
      for (Counter& counter : shard.counters) counter = 0;
    }
  }

 private:
  static constexpr unsigned kShardBits = 6;

  /// Threads mostly get different shards, so that readers do not fight over a cache line.
  struct alignas(64) Shard {
    std::array<Counter, 2> counters{};
  };

  // A thread-local number would allocate on first use, in a library that was loaded by dlopen.
  Shard& own_shard() {
    const auto thread = static_cast<std::uint64_t>(pthread_self());
    return shards_[(thread >> 12) * 0x9e3779b97f4a7c15 >> (64 - kShardBits)];
  }

  void drain(unsigned side) const {
    for (const Shard& shard : shards_) wait_until([&] { return shard.counters[side] == 0; });
  }

  std::atomic<unsigned> side_ = 0;
  std::array<Shard, 1 << kShardBits> shards_{};
};

}  // namespace quantjit
