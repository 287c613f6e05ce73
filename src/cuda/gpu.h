#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include <quantjit/device.h>

namespace quantjit::cuda {

/// A GPU that is in use. Its context is the primary one, which the CUDA runtime and PyTorch use
/// too.
struct Gpu {
  /// Fails unless there is such a GPU and it is new enough. The result lives for good.
  static const Gpu& at(int index);

  int index;
  int compute_capability;
  std::size_t multiprocessors;
  std::size_t shared_bytes;  ///< The most that a block may have.
  void* context;
};

/// Makes a GPU's context this thread's current one while it lives.
class ContextScope {
 public:
  explicit ContextScope(const Gpu& gpu);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  bool has_pushed_;
};

/// Calls `release(handle)` in the GPU's context, and ignores errors: at exit the driver may be
/// gone. A plan may be destroyed while its thread captures a graph, which this must not spoil.
void release_quietly(const Gpu& gpu, int (*release)(void*), void* handle) noexcept;

/// "cpu", or such as "cuda:0".
std::string device_name(Device device);
/// The inverse. "cuda" alone is the first GPU.
Device parse_device(std::string_view name);

/// Waits until the stream's work is done.
void await_stream(const Gpu& gpu, CudaStream stream);
/// The same for every stream.
void await_all(const Gpu& gpu);

}  // namespace quantjit::cuda
