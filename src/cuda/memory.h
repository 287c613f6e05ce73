// Memory that a GPU can reach, and the check that a caller's buffer is such memory.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "cuda/gpu.h"

namespace quantjit::cuda {

/// It starts on a multiple of 256 bytes. Freeing it waits for the kernels that may still use it.
using Memory = std::shared_ptr<std::uint8_t>;

Memory allocate(const Gpu& gpu, std::size_t bytes);
/// Host memory that every GPU can read and write at the same address.
Memory allocate_pinned(const Gpu& gpu, std::size_t bytes);

/// Copies between memory of any two kinds, and returns when work on any stream would see the
/// result.
void copy_bytes(const Gpu& gpu, void* to, const void* from, std::size_t bytes);

/// A copy of some values on a GPU.
template <class T>
class DeviceArray {
 public:
  DeviceArray() = default;
  DeviceArray(const Gpu& gpu, std::span<const T> values)
      : memory_(allocate(gpu, values.size_bytes())), bytes_(values.size_bytes()) {
    copy_bytes(gpu, memory_.get(), values.data(), bytes_);
  }

  T* data() const { return reinterpret_cast<T*>(memory_.get()); }
  std::size_t size_bytes() const { return bytes_; }

 private:
  Memory memory_;
  std::size_t bytes_ = 0;
};

/// A flag that a kernel sets, and that the host reads without a copy.
class HostFlag {
 public:
  explicit HostFlag(const Gpu& gpu) : memory_(allocate_pinned(gpu, sizeof(unsigned))) { clear(); }

  unsigned* address() const { return reinterpret_cast<unsigned*>(memory_.get()); }
  bool is_set() const { return std::atomic_ref(*address()) != 0; }
  void clear() const { std::atomic_ref<unsigned>{*address()} = 0; }

 private:
  Memory memory_;
};

enum class Reach { device_only, pinned_too };

/// A kernel that touched a bad address would make the whole context unusable. So this fails unless
/// the bytes lie on this GPU and start on a multiple of `alignment`. Empty buffers always pass.
void require_on_gpu(const Gpu& gpu, const void* data, std::size_t bytes, std::size_t alignment,
                    const char* what, Reach reach = Reach::device_only);

template <class Span>
void require_on_gpu(const Gpu& gpu, const Span& span, const char* what,
                    Reach reach = Reach::device_only) {
  if (!span.empty())
    require_on_gpu(gpu, span.data(), span.size_bytes(), span.size_bytes() / span.size(), what,
                   reach);
}

}  // namespace quantjit::cuda
