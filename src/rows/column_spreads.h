// Tells whether a table is fit for int8. All the values of a row share one scale there, so large
// columns can drown out small ones, as an income does an age.
#pragma once

#include <span>
#include <vector>

namespace quantjit {

class ColumnSpreads {
 public:
  /// For a table of this shape, whose rows then come in order.
  ColumnSpreads(std::size_t rows, std::size_t dim);

  void add(std::span<const float> rows);

  /// The standard deviation of a column of the rows so far.
  double spread(std::size_t column) const;
  /// Whether int8's error is more than a tenth of the spread of a column that is not constant.
  bool int8_swamps_a_column() const;

 private:
  bool swamps_typical_values() const;

  std::size_t dim_;
  std::size_t sample_step_;
  std::size_t count_ = 0;
  double squared_ranges_ = 0;
  std::vector<float> sample_;  ///< Every `sample_step_`-th row.
  // These two are of the differences from the first row, which keeps an offset from costing digits.
  std::vector<double> sums_;
  std::vector<double> squares_;
};

}  // namespace quantjit
