// A stand-in for NVIDIA's driver and for NVRTC, which the library loads in their place. It compiles
// the kernels' sources for the CPU, and is stricter than a GPU: a stray or misaligned access, a
// warp that has come apart, or a look at a GPU's memory from the host ends the process.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "runtime.h"

namespace quantjit::emulator {

[[noreturn]] void die(const char* reason);

// Threads.

using KernelFunction = void (*)(const void* args);
struct Grid {
  unsigned blocks;
  unsigned threads;
  std::size_t shared_bytes;
};

const Runtime* runtime();
void run_grid(KernelFunction kernel, const Grid& grid, const void* args);

// Memory.

struct Allocation {
  std::uintptr_t start;
  std::size_t size;
  std::optional<int> gpu;  ///< Pinned memory has none.
};

/// The memory is filled with NaNs, and ends at a guard page once it is rounded up to 256 bytes.
void* allocate(std::size_t size, std::optional<int> gpu);
void release(void* address);
std::optional<Allocation> find_allocation(const void* address);

/// The GPUs' memory can be touched only while one of these lives.
class DeviceAccess {
 public:
  DeviceAccess();
  ~DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;
};

}  // namespace quantjit::emulator
