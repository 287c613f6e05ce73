// Writes tensors of any size a few megabytes at a time.
#pragma once

#include <functional>

#include <quantjit/embedding_table.h>

#include "model/safetensors.h"

namespace quantjit::tool {

/// Told how many bytes of the source each step has used.
using OnProgress = std::function<void(std::size_t bytes)>;

class QuantizationError {
 public:
  /// Takes in more values, before and after they were quantized.
  void add(std::span<const float> before, std::span<const float> after);

  /// In the L2 norm.
  double relative() const;
  double largest() const { return largest_; }

 private:
  double error_squares_ = 0;
  double squares_ = 0;
  double largest_ = 0;
};

/// `source` is a float tensor of the spec's shape.
QuantizationError stream_table(const model::Tensor& source, const TableSpec& spec,
                               RangeMethod range, model::AtomicFile& file,
                               const OnProgress& on_progress);

void stream_copy(const model::Tensor& source, model::AtomicFile& file,
                 const OnProgress& on_progress);

}  // namespace quantjit::tool
