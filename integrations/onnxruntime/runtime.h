// ONNX Runtime's side of a kernel: attributes, tensors, threads and errors, which are exceptions
// here.
#pragma once

#include <algorithm>
#include <atomic>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include <quantjit/executor.h>
#include <quantjit/status.h>
#include <quantjit/types.h>

#include "abi.h"

namespace quantjit::onnx {

/// It is set when the library is registered.
extern std::atomic<abi::Api*> api;

template <class Signature, class... Arguments>
auto invoke_api(abi::Slot<Signature> slot, Arguments... arguments) {
  return reinterpret_cast<Signature*>(api.load()[slot.index])(arguments...);
}

void must(abi::Status* status);
void must(const Status& status);
template <class T>
T must(Result<T> result) {
  must(result.status());
  return *std::move(result);
}

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

using Shape = std::vector<std::int64_t>;

inline std::int64_t as_dimension(std::size_t size) { return static_cast<std::int64_t>(size); }
std::string text_of(const Shape& shape);

struct Tensor {
  explicit Tensor(const abi::Value* value);

  bool has_shape(std::initializer_list<std::int64_t> sizes) const {
    return std::ranges::equal(shape, sizes);
  }
  std::size_t size(std::size_t axis) const { return static_cast<std::size_t>(shape[axis]); }
  /// The product of the sizes from axis `begin` up to `end`.
  std::size_t count(std::size_t begin, std::size_t end) const;
  std::size_t count() const { return count(0, shape.size()); }
  std::span<const std::uint8_t> bytes() const;
  std::span<const float> floats() const;
  IndexSpan indices() const;

  void* data = nullptr;
  abi::Element type = abi::Element::any;
  Shape shape;
};

/// A node of the graph, while its kernel is made.
class Node {
 public:
  explicit Node(const abi::KernelInfo* info) : info_(info) {}

  std::string text(const std::string& attribute) const;
  std::size_t size(const char* attribute) const;
  std::vector<std::size_t> sizes(const char* attribute) const;
  std::optional<Tensor> constant_input(std::size_t index) const;

 private:
  const abi::KernelInfo* info_;
};

/// One run of a kernel. As an executor, it is the session's thread pool.
class Call final : public Executor {
 public:
  explicit Call(abi::KernelContext* context) : context_(context) {}

  std::optional<Tensor> optional_input(std::size_t index) const;
  Tensor input(std::size_t index) const;
  template <class T = float>
  std::span<T> output(const Shape& shape, std::size_t index = 0) const {
    const auto [data, count] = allocate_output(shape, index);
    return {static_cast<T*>(data), count};
  }
  /// A tensor of one string, without axes.
  void output_text(const std::string& text, std::size_t index) const;

  /// The memory belongs to the thread and only grows, so a thread soon stops allocating.
  static std::span<std::byte> scratch(std::size_t size);

  void parallel_for(std::size_t count, Task task) override;

 private:
  std::pair<void*, std::size_t> allocate_output(const Shape& shape, std::size_t index) const;

  abi::KernelContext* context_;
};

}  // namespace quantjit::onnx
