// Writes tensors of any size a few megabytes at a time.
#pragma once

#include <functional>

#include <quantjit/embedding_table.h>

#include "model/safetensors.h"
#include "rows/column_spreads.h"

namespace quantjit::rewrite {

/// Told how many bytes of the source each step has used.
using OnProgress = std::function<void(std::size_t bytes)>;

class QuantizationError {
 public:
  QuantizationError(std::size_t rows = 0, std::size_t columns = 1)
      : spreads_(rows, columns), column_squares_(columns) {}

  /// Takes in more rows, before and after they were quantized.
  void add(std::span<const float> before, std::span<const float> after);

  /// In the L2 norm.
  double relative() const;
  double largest() const { return largest_; }
  /// The column whose error is largest beside its own spread, and that ratio.
  std::pair<std::size_t, double> worst_column() const;

 private:
  ColumnSpreads spreads_;
  std::vector<double> column_squares_;  ///< Of the errors.
  std::size_t rows_ = 0;
  double error_squares_ = 0;
  double squares_ = 0;
  double largest_ = 0;
};

/// `source` is a float tensor of the spec's shape.
QuantizationError stream_table(const model::Tensor& source, const TableSpec& spec,
                               RangeMethod range, model::AtomicFile& file,
                               const OnProgress& on_progress);

bool int8_swamps_a_column(const model::Tensor& source, const TableSpec& spec);

void stream_copy(const model::Tensor& source, model::AtomicFile& file,
                 const OnProgress& on_progress);

}  // namespace quantjit::rewrite
