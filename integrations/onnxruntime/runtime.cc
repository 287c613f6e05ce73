#include "runtime.h"

#include <memory>
#include <numeric>

namespace quantjit::onnx {

constinit std::atomic<abi::Api*> api = nullptr;

void must(abi::Status* status) {
  if (status == nullptr) return;
  const std::string message = invoke_api(abi::kGetErrorMessage, status);
  invoke_api(abi::kReleaseStatus, status);
  throw std::runtime_error(message);
}

void must(const Status& status) {
  if (status.ok()) return;
  if (status.code() == StatusCode::invalid_argument || status.code() == StatusCode::bad_index)
    throw std::invalid_argument(status.message());
  throw std::runtime_error(status.message());
}

std::string text_of(const Shape& shape) {
  std::string sizes;
  for (const std::int64_t size : shape) sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  return "(" + sizes + ")";
}

Tensor::Tensor(const abi::Value* value) {
  abi::TensorInfo* info = nullptr;
  must(invoke_api(abi::kGetTensorTypeAndShape, value, &info));
  const auto release = [](abi::TensorInfo* owned) {
    invoke_api(abi::kReleaseTensorTypeAndShapeInfo, owned);
  };
  const std::unique_ptr<abi::TensorInfo, decltype(release)> owner(info, release);
  std::size_t dimensions = 0;
  must(invoke_api(abi::kGetDimensionsCount, info, &dimensions));
  shape.resize(dimensions);
  must(invoke_api(abi::kGetDimensions, info, shape.data(), dimensions));
  must(invoke_api(abi::kGetTensorElementType, info, &type));
  must(invoke_api(abi::kGetTensorMutableData, value, &data));
}

std::size_t Tensor::count(std::size_t begin, std::size_t end) const {
  std::size_t product = 1;
  for (std::size_t axis = begin; axis < end; ++axis) product *= size(axis);
  return product;
}

std::span<const std::uint8_t> Tensor::bytes() const {
  require(type == abi::Element::uint8, "an input must be uint8");
  return {static_cast<const std::uint8_t*>(data), count()};
}

std::span<const float> Tensor::floats() const {
  require(type == abi::Element::float32, "an input must be float32");
  return {static_cast<const float*>(data), count()};
}

IndexSpan Tensor::indices() const {
  require(type == abi::Element::int32 || type == abi::Element::int64,
          "indices, offsets and lengths must be int32 or int64");
  return {data, count(), type == abi::Element::int32 ? IndexType::int32 : IndexType::int64};
}

std::string Node::text(const std::string& attribute) const {
  std::size_t bytes = 0;
  must(invoke_api(abi::kGetStringAttribute, info_, attribute.c_str(), nullptr, &bytes));
  std::string value(bytes, '\0');
  must(invoke_api(abi::kGetStringAttribute, info_, attribute.c_str(), value.data(), &bytes));
  value.pop_back();
  return value;
}

std::size_t Node::size(const char* attribute) const {
  std::int64_t value = 0;
  must(invoke_api(abi::kGetIntegerAttribute, info_, attribute, &value));
  return static_cast<std::size_t>(value);
}

std::vector<std::size_t> Node::sizes(const char* attribute) const {
  std::size_t count = 0;
  must(invoke_api(abi::kGetIntegersAttribute, info_, attribute, nullptr, &count));
  std::vector<std::int64_t> values(count);
  must(invoke_api(abi::kGetIntegersAttribute, info_, attribute, values.data(), &count));
  return {values.begin(), values.end()};
}

std::optional<Tensor> Node::constant_input(std::size_t index) const {
  int is_constant = 0;
  const abi::Value* value = nullptr;
  must(invoke_api(abi::kGetConstantInput, info_, index, &is_constant, &value));
  return is_constant != 0 && value != nullptr ? std::optional(Tensor(value)) : std::nullopt;
}

std::optional<Tensor> Call::optional_input(std::size_t index) const {
  std::size_t count = 0;
  must(invoke_api(abi::kGetInputCount, context_, &count));
  const abi::Value* value = nullptr;
  if (index < count) must(invoke_api(abi::kGetInput, context_, index, &value));
  return value != nullptr ? std::optional(Tensor(value)) : std::nullopt;
}

Tensor Call::input(std::size_t index) const {
  std::optional<Tensor> tensor = optional_input(index);
  if (!tensor) throw std::invalid_argument("input " + std::to_string(index) + " is missing");
  return *std::move(tensor);
}

std::pair<void*, std::size_t> Call::allocate_output(const Shape& shape, std::size_t index) const {
  abi::Value* value = nullptr;
  must(invoke_api(abi::kGetOutput, context_, index, shape.data(), shape.size(), &value));
  void* data = nullptr;
  must(invoke_api(abi::kGetTensorMutableData, value, &data));
  const std::int64_t count =
      std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
  return {data, static_cast<std::size_t>(count)};
}

void Call::output_text(const std::string& text, std::size_t index) const {
  abi::Value* value = nullptr;
  must(invoke_api(abi::kGetOutput, context_, index, nullptr, std::size_t{0}, &value));
  const char* characters = text.c_str();
  must(invoke_api(abi::kFillStringTensor, value, &characters, std::size_t{1}));
}

std::span<std::byte> Call::scratch(std::size_t size) {
  thread_local std::vector<std::byte> memory;
  if (memory.size() < size) memory.resize(size);
  return memory;
}

// Asking for no batches lets the pool hand out the tasks one by one.
void Call::parallel_for(std::size_t count, Task task) {
  must(invoke_api(abi::kParallelFor, context_, task.function, count, std::size_t{0}, task.context));
}

}  // namespace quantjit::onnx
