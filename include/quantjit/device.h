// Where a plan runs: on the CPU or on an NVIDIA GPU, with the same bits. See docs/cuda.md.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include <quantjit/export.h>
#include <quantjit/status.h>

struct CUstream_st;  // NOLINT(readability-identifier-naming): CUDA's name

namespace quantjit {

enum class DeviceKind { cpu, cuda };

/// A plan for a GPU ignores its option `isa`. Destroying such a plan or its table waits for the
/// GPU.
struct Device {
  DeviceKind kind = DeviceKind::cpu;
  int index = 0;  ///< Which GPU, as CUDA numbers them. It is 0 for the CPU.

  static constexpr Device cuda(int gpu = 0) { return {DeviceKind::cuda, gpu}; }
  constexpr bool is_cpu() const { return kind == DeviceKind::cpu; }
  bool operator==(const Device&) const = default;
};

/// The same type as `cudaStream_t` and `CUstream`. Null is the legacy default stream.
using CudaStream = CUstream_st*;

struct GpuInfo {
  std::string name;
  int compute_capability = 0;  ///< Such as 90 for 9.0. quantjit needs 80 or more.
  std::size_t memory_bytes = 0;
};

/// The GPUs by their index. If there is none, the error says why.
QUANTJIT_API Result<std::vector<GpuInfo>> cuda_devices();

/// A lookup or a search on a GPU returns before it has seen its inputs, and leaves its errors here.
/// Copies share their state. Use one status for each stream, and call `collect` before you move it
/// to another stream. With `cudaStreamPerThread`, that means one for each thread. Threads that do
/// share a status take turns to queue their work, and see each other's errors.
class QUANTJIT_API DeviceStatus {
 public:
  static Result<DeviceStatus> create(Device device);

  /// Waits for the stream, or for the whole GPU if the calls were queued on another. Returns the
  /// error that the CPU would have given for the first call that failed since the last `collect`.
  Status collect(CudaStream stream) const;

  // Declaring the copy operations disables moves, which would leave an empty handle behind.
  DeviceStatus(const DeviceStatus&) = default;
  DeviceStatus& operator=(const DeviceStatus&) = default;

 private:
  friend struct PlanAccess;
  struct Impl;
  explicit DeviceStatus(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

}  // namespace quantjit
