#include "rows/cuda/device_status.h"

#include "base/validate.h"

namespace quantjit {
namespace {

std::pair<CudaStream, std::thread::id> identity_of(CudaStream stream) {
  constexpr std::uintptr_t kPerThread = 2;
  const bool is_per_thread = reinterpret_cast<std::uintptr_t>(stream) == kPerThread;
  return {stream, is_per_thread ? std::this_thread::get_id() : std::thread::id()};
}

}  // namespace

DeviceStatus::Impl::Impl(const cuda::Gpu& owner)
    : gpu(owner),
      record(owner, std::vector<gpu::FaultRecord>(1)),
      workspace(owner, std::vector<gpu::U8>(gpu::kStatusWorkspaceBytes)),
      has_failed(owner) {}

std::unique_lock<std::mutex> DeviceStatus::Impl::enlist(gpu::FaultSink& sink,
                                                        const cuda::Gpu& runner,
                                                        CudaStream stream) const {
  require(&runner == &gpu, "the status is for cuda:", gpu.index,
          ", but the plan runs on cuda:", runner.index);
  std::unique_lock lock(mutex);
  require(served.value_or(identity_of(stream)) == identity_of(stream),
          "the status has served another stream since it was last collected");
  served = identity_of(stream);
  sink = {record.data(), has_failed.address(), ++calls};
  return lock;
}

void DeviceStatus::Impl::collect(CudaStream stream) const {
  const std::lock_guard lock(mutex);
  // The calls may have been captured and replayed elsewhere, and their own stream may be gone.
  if (served.value_or(identity_of(stream)) != identity_of(stream)) cuda::await_all(gpu);
  cuda::await_stream(gpu, stream);
  served.reset();
  if (!has_failed.is_set()) return;
  constexpr gpu::FaultRecord kNoFault{};
  gpu::FaultRecord found{};
  cuda::copy_bytes(gpu, &found, record.data(), sizeof(found));
  cuda::copy_bytes(gpu, record.data(), &kNoFault, sizeof(kNoFault));
  has_failed.clear();
  report_fault(found.fault, found.request);
}

Result<DeviceStatus> DeviceStatus::create(Device device) {
  return guarded([&] {
    validate(device);
    require(!device.is_cpu(), "a DeviceStatus is for a GPU; on the CPU, run returns the error");
    return DeviceStatus(std::make_shared<const Impl>(cuda::Gpu::at(device.index)));
  });
}

Status DeviceStatus::collect(CudaStream stream) const {
  return guarded([&] { impl_->collect(stream); });
}

}  // namespace quantjit
