#include "cuda/gpu.h"

#include <array>
#include <atomic>
#include <memory>

#include "base/error.h"
#include "base/options.h"
#include "cuda/driver.h"

namespace quantjit {
namespace cuda {
namespace {

constexpr int kLeastCapability = 80;

enum class Attribute { multiprocessors = 16, major = 75, minor = 76, shared_bytes = 97 };

int handle_of_device(int index) {
  int handle = 0;
  driver().device(&handle, index);
  return handle;
}

int attribute_of(int index, Attribute attribute) {
  int value = 0;
  driver().device_attribute(&value, static_cast<int>(attribute), handle_of_device(index));
  return value;
}

int count_gpus() {
  int count = 0;
  driver().device_count(&count);
  if (count == 0) fail(StatusCode::unsupported, "there is no GPU to use: the driver sees none");
  return count;
}

GpuInfo describe_gpu(int index) {
  std::array<char, 256> name{};
  driver().device_name(name.data(), name.size() - 1, handle_of_device(index));
  GpuInfo info{name.data(),
               10 * attribute_of(index, Attribute::major) + attribute_of(index, Attribute::minor)};
  driver().device_memory(&info.memory_bytes, handle_of_device(index));
  return info;
}

Gpu open_gpu(int index) {
  if (const int count = count_gpus(); index >= count)
    fail(StatusCode::unsupported, "there is no cuda:", index, "; the last GPU is cuda:", count - 1);
  const GpuInfo info = describe_gpu(index);
  if (info.compute_capability < kLeastCapability) {
    fail(StatusCode::unsupported, "cuda:", index, " (", info.name, ") has compute capability ",
         info.compute_capability / 10, ".", info.compute_capability % 10,
         ", and quantjit needs 8.0 or more");
  }
  Gpu gpu{index, info.compute_capability,
          static_cast<std::size_t>(attribute_of(index, Attribute::multiprocessors)),
          static_cast<std::size_t>(attribute_of(index, Attribute::shared_bytes)), nullptr};
  driver().retain_context(&gpu.context, handle_of_device(index));
  return gpu;
}

}  // namespace

const Gpu& Gpu::at(int index) {
  static constinit std::array<std::atomic<const Gpu*>, kGpuIndices.high + 1> opened{};
  std::atomic<const Gpu*>& slot = opened.at(static_cast<std::size_t>(index));
  if (slot == nullptr) {
    const Gpu* none = nullptr;
    const Gpu* gpu = new Gpu(open_gpu(index));
    if (!slot.compare_exchange_strong(none, gpu)) delete gpu;
  }
  return *slot;
}

ContextScope::ContextScope(const Gpu& gpu) {
  void* current = nullptr;
  driver().current_context(&current);
  has_pushed_ = current != gpu.context;
  if (has_pushed_) driver().push_context(gpu.context);
}

ContextScope::~ContextScope() {
  void* popped = nullptr;
  if (has_pushed_) driver().pop_context.attempt(&popped);
}

void release_quietly(const Gpu& gpu, int (*release)(void*), void* handle) noexcept {
  constexpr int kRelaxedCapture = 2;
  if (driver().push_context.attempt(gpu.context) != 0) return;
  int mode = kRelaxedCapture;
  driver().exchange_capture_mode.attempt(&mode);
  release(handle);
  driver().exchange_capture_mode.attempt(&mode);
  void* popped = nullptr;
  driver().pop_context.attempt(&popped);
}

std::string device_name(Device device) {
  return device.is_cpu() ? "cpu" : concat("cuda:", device.index);
}

Device parse_device(std::string_view name) {
  if (name == "cpu") return {};
  if (name == "cuda") return Device::cuda();
  for (int index = 0; index <= kGpuIndices.high; ++index) {
    if (name == device_name(Device::cuda(index))) return Device::cuda(index);
  }
  fail(StatusCode::invalid_argument, "the device '", name, "' is unknown; use cpu, cuda or cuda:N");
}

void await_stream(const Gpu& gpu, CudaStream stream) {
  const ContextScope scope(gpu);
  driver().await_stream(stream);
}

void await_all(const Gpu& gpu) {
  const ContextScope scope(gpu);
  driver().await_context();
}

}  // namespace cuda

Result<std::vector<GpuInfo>> cuda_devices() {
  return guarded([] {
    std::vector<GpuInfo> gpus(static_cast<std::size_t>(cuda::count_gpus()));
    for (std::size_t i = 0; i < gpus.size(); ++i) gpus[i] = cuda::describe_gpu(static_cast<int>(i));
    return gpus;
  });
}

}  // namespace quantjit
