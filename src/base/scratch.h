#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "base/checks.h"
#include "base/cpu_facts.h"

namespace quantjit {

/// A call's working memory: the caller's if there is any, and otherwise allocated on the CPU.
class Scratch {
 public:
  /// The bytes that `size` must include so that the memory can be aligned.
  static constexpr std::size_t kSlack = kCacheLine;

  Scratch(std::span<std::byte> given, std::size_t size, Device device)
      : own_(given.empty() && device.is_cpu() ? new std::byte[size] : nullptr) {
    if (!own_ && (!given.empty() || size > kSlack)) require_size(given, size, "the scratch memory");
    std::byte* start = own_ ? own_.get() : given.data();
    data_ = start + (0 - reinterpret_cast<std::uintptr_t>(start)) % kCacheLine;
  }

  /// Aligned to a cache line.
  std::byte* data() const { return data_; }

 private:
  std::unique_ptr<std::byte[]> own_;  // NOLINT(*-c-arrays): unlike a vector, it is not zeroed
  std::byte* data_;
};

/// Cuts scratch memory into arrays that each start on a cache line. Without memory it only counts,
/// so the code that lays a workspace out also tells its size.
class Carver {
 public:
  explicit Carver(std::byte* memory = nullptr) : memory_(memory) {}

  template <class T>
  T* take(std::size_t count) {
    const std::size_t start = std::exchange(used_, round_up(used_ + count * sizeof(T), kCacheLine));
    return memory_ == nullptr ? nullptr : reinterpret_cast<T*>(memory_ + start);
  }
  std::size_t used() const { return used_; }

 private:
  std::byte* memory_;
  std::size_t used_ = 0;
};

inline void require_scratch_apart(ByteRange scratch, ByteRange read, ByteRange written) {
  require_apart(written, scratch, "the scratch memory");
  require(!read.overlaps(scratch), "the scratch memory overlaps the input");
}

}  // namespace quantjit
