#include "rows/keyed/key_index.h"

#include <random>

#include "base/checks.h"
#include "base/pages.h"

namespace quantjit {
namespace {

constexpr std::uint64_t kOneOverflow = std::uint64_t{1} << 32;

/// There is one writer, so this needs no locked instruction.
void add_to(std::atomic<std::uint64_t>& word, std::uint64_t amount) {
  word.store(word.load(std::memory_order_relaxed) + amount, std::memory_order_release);
}

}  // namespace

// Keys often come from outside. With a secret seed, nobody can choose some that share a bucket.
KeyIndex::KeyIndex(std::size_t keys) {
  probe_.count_ = ceil_div(keys, kKeysPerBucket) + 1;
  memory_ = allocate_pages(probe_.count_ * sizeof(Bucket));
  probe_.buckets_ = reinterpret_cast<Bucket*>(memory_.get());
  std::random_device device;
  probe_.seed_ = std::uniform_int_distribution<std::uint64_t>()(device);
}

void KeyIndex::insert(std::uint64_t hash, std::uint32_t slot) {
  constexpr std::uint64_t kTopBits = 0x8000800080008000;
  for (std::size_t number = probe_.home_of(hash);; number = probe_.after(number)) {
    Bucket& bucket = probe_.buckets_[number];
    const auto free_in = [&](std::size_t word) {
      return ~bucket.words[word].load(std::memory_order_relaxed) & kTopBits;
    };
    if (const auto free = free_in(0) >> 15 | free_in(1) >> 11 | (free_in(2) & 0xffffffff) >> 7) {
      const std::size_t entry = Probe::entry_at(free);
      bucket.slots[entry].store(slot, std::memory_order_release);
      return add_to(bucket.words[entry / 4], Probe::tag_of(hash) << entry % 4 * 16);
    }
    add_to(bucket.words[2], kOneOverflow);
  }
}

void KeyIndex::erase(std::uint64_t hash, std::uint32_t slot) {
  const auto place = probe_.locate(hash, [slot](std::uint32_t found) { return found == slot; });
  add_to(probe_.buckets_[place.bucket].words[place.entry / 4],
         0 - (Probe::tag_of(hash) << place.entry % 4 * 16));
  for (std::size_t passed = probe_.home_of(hash); passed != place.bucket;
       passed = probe_.after(passed))
    add_to(probe_.buckets_[passed].words[2], 0 - kOneOverflow);
}

}  // namespace quantjit
