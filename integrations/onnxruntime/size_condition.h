// A condition on the sizes of a request's inputs, under which a traced graph is right.
#pragma once

#include <string>
#include <vector>

#include "runtime.h"

namespace quantjit::onnx {

class SizeCondition {
 public:
  /// `program` is in postfix notation. Its words are numbers, operators with two operands, and
  /// sizes: "2:1" is size 1 of input 2. So "2:1 8 <=" holds if that size is at most 8.
  explicit SizeCondition(const std::string& program);

  bool holds(std::span<const Shape> inputs) const;
  /// The inputs that it reads, each once.
  std::vector<std::size_t> inputs() const;

 private:
  /// An operator, a size, or else a number. Sizes are exact in a double, and cannot overflow it.
  struct Step {
    double (*apply)(double, double) = nullptr;
    std::optional<std::size_t> input = {};
    double value = 0;  ///< The number, or the axis of the size.
  };

  static Step parse(const std::string& word);

  std::vector<Step> steps_;
};

}  // namespace quantjit::onnx
