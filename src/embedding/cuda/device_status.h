#pragma once

#include <atomic>

#include <quantjit/device.h>

#include "cuda/memory.h"
#include "embedding/cuda/args.h"

namespace quantjit {

struct DeviceStatus::Impl {
  explicit Impl(const cuda::Gpu& owner);

  /// Points a call on this GPU and stream at the workspace, and gives it its number.
  void enlist(gpu::LookupArgs& args, const cuda::Gpu& runner, CudaStream stream) const;
  void collect(CudaStream stream) const;

  const cuda::Gpu& gpu;
  cuda::DeviceArray<gpu::LookupWorkspace> workspace;
  cuda::HostFlag has_failed;
  mutable std::atomic<gpu::U64> calls = 0;
  /// The stream of the calls since the last `collect`, or `this` if there were none.
  mutable std::atomic<const void*> user = this;
};

}  // namespace quantjit
