#include "cuda/memory.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "cuda/driver.h"

namespace quantjit::cuda {
namespace {

// The driver's numbers for the attributes of a pointer, and for the types of memory.
constexpr int kMemoryType = 2;
constexpr int kDevicePointer = 3;
constexpr int kIsManaged = 8;
constexpr int kDeviceOrdinal = 9;
constexpr int kRangeStart = 11;
constexpr int kRangeSize = 12;
constexpr unsigned kHostMemory = 1;
constexpr unsigned kDeviceMemory = 2;

/// What the driver knows of an address. All is zero for one that it does not know.
struct Allocation {
  explicit Allocation(const void* address) {
    static constexpr std::array kAttributes = {kMemoryType,    kDevicePointer, kIsManaged,
                                               kDeviceOrdinal, kRangeStart,    kRangeSize};
    std::array<void*, 6> members = {&type, &device_address, &is_managed, &gpu, &start, &size};
    driver().pointer_attributes(members.size(), kAttributes.data(), members.data(), address);
  }

  bool is_on_a_gpu() const { return type == kDeviceMemory; }
  bool is_pinned() const { return type == kHostMemory; }

  unsigned type = 0;
  const void* device_address = nullptr;
  unsigned is_managed = 0;
  int gpu = 0;
  std::uintptr_t start = 0;
  std::size_t size = 0;
};

Memory owned(const Gpu& gpu, void* address, int (*release)(void*)) {
  return {static_cast<std::uint8_t*>(address),
          [&gpu, release](void* memory) { release_quietly(gpu, release, memory); }};
}

}  // namespace

Memory allocate(const Gpu& gpu, std::size_t bytes) {
  if (bytes == 0) return {};
  const ContextScope scope(gpu);
  void* address = nullptr;
  driver().allocate(&address, bytes);
  return owned(gpu, address, [](void* memory) { return driver().free.attempt(memory); });
}

Memory allocate_pinned(const Gpu& gpu, std::size_t bytes) {
  constexpr unsigned kPortableAndMapped = 1 | 2;
  if (bytes == 0) return {};
  const ContextScope scope(gpu);
  void* address = nullptr;
  if (driver().allocate_pinned.attempt(&address, bytes, kPortableAndMapped) != 0)
    fail(StatusCode::out_of_memory, "the host cannot pin ", bytes, " bytes");
  return owned(gpu, address, [](void* memory) { return driver().free_pinned.attempt(memory); });
}

void copy_bytes(const Gpu& gpu, void* to, const void* from, std::size_t bytes) {
  if (bytes == 0) return;
  const ContextScope scope(gpu);
  driver().copy(to, from, bytes);
  // The copy may still be under way on the default stream, for which other streams need not wait.
  driver().await_stream(nullptr);
}

void require_on_gpu(const Gpu& gpu, const void* data, std::size_t bytes, std::size_t alignment,
                    const char* what, Reach reach) {
  if (bytes == 0) return;
  const Allocation allocation(data);
  if (allocation.is_on_a_gpu()) {
    require(allocation.gpu == gpu.index || allocation.is_managed != 0, what,
            " is on cuda:", allocation.gpu, ", but the plan runs on cuda:", gpu.index);
  } else {
    require(
        reach == Reach::pinned_too && allocation.is_pinned() && allocation.device_address == data,
        what, " is in the host's memory, but the plan runs on cuda:", gpu.index);
  }
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  // A buffer may span several mappings that lie back to back.
  require(address + bytes <= allocation.start + allocation.size ||
              Allocation(static_cast<const char*>(data) + bytes - 1).type == allocation.type,
          what, " reaches beyond the end of its allocation");
  const std::size_t needed = std::min<std::size_t>(alignment, 8);
  require(address % needed == 0, what, " must start on a multiple of ", needed, " bytes on a GPU");
}

}  // namespace quantjit::cuda
