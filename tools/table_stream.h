// Writes tensors of any size a few megabytes at a time.
#pragma once

#include <functional>

#include <quantjit/embedding_table.h>

#include "model/safetensors.h"

namespace quantjit::tool {

/// Told how many bytes of the source each step has used.
using OnProgress = std::function<void(std::size_t bytes)>;

struct QuantizationError {
  double relative = 0;  ///< In the L2 norm.
  double largest = 0;
};

/// `source` is a float tensor of the spec's shape.
QuantizationError stream_table(const model::Tensor& source, const TableSpec& spec,
                               RangeMethod range, model::AtomicFile& file,
                               const OnProgress& on_progress);

void stream_copy(const model::Tensor& source, model::AtomicFile& file,
                 const OnProgress& on_progress);

}  // namespace quantjit::tool
