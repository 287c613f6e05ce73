// The operators of the domain ai.quantjit. docs/reference/onnx_format.md specifies them.
#pragma once

#include <array>
#include <memory>

#include "runtime.h"

namespace quantjit::onnx {

class Kernel {
 public:
  virtual ~Kernel() = default;

  /// Several requests may be in it at once.
  virtual void run(Call& call) const = 0;
};

struct Operator {
  static constexpr std::array kOneFloatTensor = {abi::Element::float32};

  const char* name;
  std::span<const abi::Element> inputs;
  std::size_t required_inputs;
  std::unique_ptr<Kernel> (*make)(const Node& node);
  std::span<const abi::Element> outputs = kOneFloatTensor;
  abi::Presence other_inputs = abi::Presence::optional;
};

std::unique_ptr<Kernel> make_search_kernel(const Node& node);
std::unique_ptr<Kernel> make_matrix_search_kernel(const Node& node);
std::unique_ptr<Kernel> make_table_product_kernel(const Node& node);
std::unique_ptr<Kernel> make_control_kernel(const Node& node);
std::unique_ptr<Kernel> make_integer_kernel(const Node& node);
std::unique_ptr<Kernel> make_require_kernel(const Node& node);

std::span<const Operator> operators();

}  // namespace quantjit::onnx
