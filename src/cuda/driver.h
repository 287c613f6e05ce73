// The part of CUDA's driver API that quantjit uses. Handles and device addresses are plain
// pointers.
#pragma once

#include <cstddef>

#include <quantjit/device.h>

#include "cuda/library.h"

namespace quantjit::cuda {

/// Fails with the driver's words for `result`, unless that is zero.
void check(int result, const char* function);

template <class... Arguments>
class DriverFunction {
 public:
  DriverFunction(const Library& library, const char* name)
      : function_(library.function<int(Arguments...)>(name)), name_(name) {}

  void operator()(Arguments... arguments) const { check(function_(arguments...), name_); }
  /// Returns the driver's result instead of failing.
  int attempt(Arguments... arguments) const { return function_(arguments...); }

 private:
  int (*function_)(Arguments...);
  const char* name_;
};

struct Driver {
  template <class... Arguments>
  using Function = DriverFunction<Arguments...>;

  Library library{{"libcuda.so.1"}, "there is no GPU to use: NVIDIA's driver is not installed"};
  Function<unsigned> init{library, "cuInit"};
  Function<int*> version{library, "cuDriverGetVersion"};
  Function<int, const char**> error_text{library, "cuGetErrorString"};

  Function<int*> device_count{library, "cuDeviceGetCount"};
  Function<int*, int> device{library, "cuDeviceGet"};
  Function<char*, int, int> device_name{library, "cuDeviceGetName"};
  Function<std::size_t*, int> device_memory{library, "cuDeviceTotalMem_v2"};
  Function<int*, int, int> device_attribute{library, "cuDeviceGetAttribute"};

  Function<void**, int> retain_context{library, "cuDevicePrimaryCtxRetain"};
  Function<void**> current_context{library, "cuCtxGetCurrent"};
  Function<void*> push_context{library, "cuCtxPushCurrent_v2"};
  Function<void**> pop_context{library, "cuCtxPopCurrent_v2"};
  Function<> await_context{library, "cuCtxSynchronize"};
  Function<CudaStream> await_stream{library, "cuStreamSynchronize"};
  Function<CudaStream, int*> is_capturing{library, "cuStreamIsCapturing"};
  Function<int*> exchange_capture_mode{library, "cuThreadExchangeStreamCaptureMode"};

  Function<void**, std::size_t> allocate{library, "cuMemAlloc_v2"};
  Function<void*> free{library, "cuMemFree_v2"};
  Function<void**, std::size_t, unsigned> allocate_pinned{library, "cuMemHostAlloc"};
  Function<void*> free_pinned{library, "cuMemFreeHost"};
  Function<void*, const void*, std::size_t> copy{library, "cuMemcpy"};
  Function<unsigned, const int*, void**, const void*> pointer_attributes{library,
                                                                         "cuPointerGetAttributes"};

  Function<void**, const void*> load_module{library, "cuModuleLoadData"};
  Function<void*> unload_module{library, "cuModuleUnload"};
  Function<void**, void*, const char*> module_function{library, "cuModuleGetFunction"};
  Function<void*, int, int> set_function_attribute{library, "cuFuncSetAttribute"};
  /// The function, the grid's and the block's three sizes, the shared bytes, and the stream.
  Function<void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CudaStream,
           void**, void**>
      launch{library, "cuLaunchKernel"};
};

/// Loads and starts the driver on first use.
const Driver& driver();

}  // namespace quantjit::cuda
