// A hash table from keys to the slots of their rows, for one writer and any number of readers.
//
// It holds no keys, only 15 bits of each key's hash, called its tag. The key lies beside its row,
// which a lookup fetches anyway, so a match of tags is confirmed there. A bucket is a cache line:
//
//     | 10 tags of 16 bits | overflow | 10 slots of 32 bits |
//
// A key whose bucket is full goes into the next one that has room, and adds one to the overflow of
// each bucket that it passes. A search ends at a bucket with no overflow. So entries never move,
// which is what lets readers search during a change, and erasing leaves no tombstone behind.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <memory>
#include <span>

#include "rows/row_digest.h"

namespace quantjit {

constexpr std::uint32_t kNoSlot = ~std::uint32_t{0};

class KeyIndex {
  static constexpr std::size_t kEntries = 10;

  struct alignas(64) Bucket {
    /// Four tags in each word, and the overflow in the high half of the last. A free entry has 0.
    std::array<std::atomic<std::uint64_t>, 3> words;
    std::array<std::atomic<std::uint32_t>, kEntries> slots;
  };

 public:
  /// What a search needs, small enough to stay in registers.
  class Probe {
   public:
    /// Every bit of the key reaches every bit of this, so no pattern in the keys is slow.
    std::uint64_t hash(std::int64_t key) const {
      return mix_digest(seed_, static_cast<std::uint64_t>(key));
    }
    void prefetch(std::uint64_t hash) const { __builtin_prefetch(buckets_ + home_of(hash), 0, 2); }

    /// The first slot with this hash's tag in its own bucket, or kNoSlot. It never waits for a
    /// second bucket.
    std::uint32_t guess(std::uint64_t hash) const {
      const Bucket& bucket = buckets_[home_of(hash)];
      const std::uint64_t found = matches(bucket, tag_of(hash));
      return found == 0 ? kNoSlot : bucket.slots[entry_at(found)].load(std::memory_order_acquire);
    }
    void prefetch_next(std::uint64_t hash) const {
      __builtin_prefetch(buckets_ + after(home_of(hash)));
    }
    /// The first slot with this hash's tag that `is_wanted`, or kNoSlot.
    template <class IsWanted>
    std::uint32_t find(std::uint64_t hash, const IsWanted& is_wanted) const {
      return locate(hash, is_wanted).slot;
    }

   private:
    friend class KeyIndex;

    struct Place {
      std::size_t bucket;
      std::size_t entry;
      std::uint32_t slot;
    };

    static std::uint64_t tag_of(std::uint64_t hash) { return (hash & 0xffff) | 0x8000; }
    std::size_t home_of(std::uint64_t hash) const { return (hash >> 32) * count_ >> 32; }
    std::size_t after(std::size_t bucket) const { return bucket + 1 == count_ ? 0 : bucket + 1; }

    /// Has a bit for each entry with this tag. It may also mark a neighbour, but never a free
    /// entry.
    static std::uint64_t matches(const Bucket& bucket, std::uint64_t tag) {
      constexpr std::uint64_t kEachTag = 0x0001000100010001;
      const auto top_bits = [&](std::size_t word) {
        const std::uint64_t others =
            bucket.words[word].load(std::memory_order_acquire) ^ tag * kEachTag;
        return (others - kEachTag) & ~others & kEachTag << 15;
      };
      return top_bits(0) >> 15 | top_bits(1) >> 11 | (top_bits(2) & 0xffffffff) >> 7;
    }
    /// The entry that the lowest of such bits stands for.
    static std::size_t entry_at(std::uint64_t bits) {
      const auto bit = static_cast<std::size_t>(std::countr_zero(bits));
      return bit % 16 + bit / 16;
    }

    template <class IsWanted>
    Place locate(std::uint64_t hash, const IsWanted& is_wanted) const {
      std::size_t number = home_of(hash);
      for (std::size_t left = count_; left != 0; --left, number = after(number)) {
        const Bucket& bucket = buckets_[number];
        for (std::uint64_t found = matches(bucket, tag_of(hash)); found != 0; found &= found - 1) {
          const std::uint32_t slot = bucket.slots[entry_at(found)].load(std::memory_order_acquire);
          if (is_wanted(slot)) return {number, entry_at(found), slot};
        }
        if (bucket.words[2].load(std::memory_order_acquire) >> 32 == 0) break;
      }
      return {0, 0, kNoSlot};
    }

    Bucket* buckets_ = nullptr;
    std::size_t count_ = 0;
    std::uint64_t seed_ = 0;
  };

  /// With room for at least this many keys.
  explicit KeyIndex(std::size_t keys);

  const Probe& probe() const { return probe_; }
  std::size_t capacity() const { return probe_.count_ * kKeysPerBucket; }
  std::span<const std::uint8_t> memory() const {
    return {memory_.get(), probe_.count_ * sizeof(Bucket)};
  }

  /// There must be room, and the slot's row and key must have been written.
  void insert(std::uint64_t hash, std::uint32_t slot);
  void erase(std::uint64_t hash, std::uint32_t slot);

 private:
  /// At this load, 3 keys in 100 lie outside their own bucket, and cost a trip to memory each.
  static constexpr std::size_t kKeysPerBucket = 7;

  std::shared_ptr<std::uint8_t> memory_;
  Probe probe_;
};

}  // namespace quantjit
