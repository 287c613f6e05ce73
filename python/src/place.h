// The arrays of one call, on the device where its plan runs.
#pragma once

#include <quantjit/device.h>

#include "array.h"
#include "cuda/access.h"

namespace quantjit::python {

/// On a GPU, the library of the call's first input gives the stream and makes the results. For
/// PyTorch that is its current stream and its own tensors. Any other library gets a plain DLPack
/// array, and the call waits for the GPU, since it cannot know when that library will reuse memory.
class Place {
 public:
  Place(Device device, nb::handle first_input);

  Array input(nb::handle value, Role role, const char* name, Rows rows = Rows::adjacent) const {
    return Array::input(value, role, name, rows, {device_, stream_});
  }
  Array optional(nb::handle value, Role role, const char* name) const {
    return value.is_none() ? Array() : input(value, role, name);
  }
  /// None gives a new array.
  Array output(nb::handle given, std::span<const std::size_t> shape, Element element,
               const char* name = "out", Rows rows = Rows::adjacent) const;
  /// It is empty on the CPU, where a call finds its own.
  Array scratch(std::size_t bytes) const;
  /// The int64 numbers `first`, `first + step` and so on.
  Array progression(std::size_t count, std::int64_t first, std::int64_t step) const;

  Device device() const { return device_; }
  CudaStream stream() const { return stream_; }

  /// What the call returns: the object that the caller gave as `out`, or else the new array.
  nb::object result(const Array& out) const;

 private:
  Device device_;
  nb::handle torch_tensor_;
  CudaStream stream_ = nullptr;
};

/// The Collector of the innermost `with qj.DeviceStatus`, or None.
nb::object entered_collector();

/// From the keywords `device_kind` and `device_index`.
Device device_from(const nb::dict& keywords);

}  // namespace quantjit::python
