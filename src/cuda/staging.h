// Lets the tool and the tests write a call once, with the host's buffers, for any device.
#pragma once

#include <span>
#include <vector>

#include <quantjit/types.h>

#include "cuda/memory.h"

namespace quantjit::cuda {

/// On a GPU it gives copies of the host's buffers. On the CPU it gives the buffers themselves.
class Staging {
 public:
  explicit Staging(Device device) : gpu_(device.is_cpu() ? nullptr : &Gpu::at(device.index)) {}

  template <class T>
  std::span<T> operator()(std::span<T> values) {
    return {static_cast<T*>(place(values.data(), values.size_bytes(), !std::is_const_v<T>)),
            values.size()};
  }
  template <class Void, class Type>
  detail::TypedSpan<Void, Type> operator()(detail::TypedSpan<Void, Type> values) {
    return {place(values.data(), values.size_bytes(), !std::is_const_v<Void>), values.size(),
            values.type()};
  }
  template <class T>
  std::span<T> operator()(std::vector<T>& values) {
    return (*this)(std::span(values));
  }
  template <class T>
  std::span<const T> operator()(const std::vector<T>& values) {
    return (*this)(std::span(values));
  }

  /// It is empty on the CPU, where a call finds its own.
  std::span<std::byte> scratch(std::size_t bytes);

  /// Waits for the default stream, copies what is not const back to the host, and frees the copies.
  void finish();

 private:
  struct Copy {
    Memory memory;
    void* on_gpu;
    void* on_host;  ///< Null if it is not to be copied back.
    std::size_t bytes;
  };

  void* place(const void* data, std::size_t bytes, bool is_written);
  Copy& reserve(std::size_t bytes);

  const Gpu* gpu_;
  std::vector<Copy> copies_;
};

}  // namespace quantjit::cuda
