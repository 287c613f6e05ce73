#pragma once

#include <mutex>
#include <optional>
#include <thread>

#include <quantjit/device.h>
#include <quantjit/types.h>

#include "cuda/memory.h"
#include "rows/cuda/args.h"

namespace quantjit {

inline gpu::Integers integers_of(IndexSpan span) {
  return {span.data(), span.size(), span.type() == IndexType::int64};
}

// It would otherwise be exported, as the class around it is.
struct __attribute__((visibility("hidden"))) DeviceStatus::Impl {
  /// `cudaStreamPerThread` is one handle for a different stream in each thread.
  using StreamIdentity = std::pair<CudaStream, std::thread::id>;

  explicit Impl(const cuda::Gpu& owner);

  /// Points a call on this GPU and stream at the record, and gives it its number. A call's
  /// launches pass data through the workspace, so the lock keeps another thread's from coming
  /// between.
  [[nodiscard]] std::unique_lock<std::mutex> enlist(gpu::FaultSink& sink, const cuda::Gpu& runner,
                                                    CudaStream stream) const;
  void collect(CudaStream stream) const;

  const cuda::Gpu& gpu;
  cuda::DeviceArray<gpu::FaultRecord> record;
  cuda::DeviceArray<gpu::U8> workspace;  ///< It starts as zeros.
  cuda::HostFlag has_failed;
  mutable std::mutex mutex;
  mutable gpu::U64 calls = 0;
  mutable std::optional<StreamIdentity>
      served;  ///< The stream of the calls since the last `collect`.
};

}  // namespace quantjit
