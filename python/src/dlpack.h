// Borrowing the memory of a DLPack tensor.
#pragma once

#include <nanobind/ndarray.h>

#include <optional>

#include <quantjit/device.h>

namespace quantjit::python {

struct BorrowedTensor {
  void* data;
  std::int32_t dimensions;
  const std::int64_t* shape;
  const std::int64_t* strides;  ///< In elements; null if they are row-major.
  nanobind::dlpack::dtype dtype;
  bool is_writable;
  nanobind::object owner;  ///< Keeps the data, the shape and the strides alive.
};

/// Where a tensor is going to be used.
struct Consumer : Device {
  Consumer(Device device = {}, CudaStream own_stream = nullptr)
      : Device(device), stream(own_stream) {}

  CudaStream stream;
};

/// Empty if `value` does not support DLPack. Fails for a tensor that is not on the consumer's
/// device. On a GPU, the work that its library has queued comes before any on the consumer's
/// stream.
std::optional<BorrowedTensor> borrow_dlpack(nanobind::handle value, Consumer device);

}  // namespace quantjit::python
