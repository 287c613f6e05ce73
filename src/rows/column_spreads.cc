#include "rows/column_spreads.h"

#include <algorithm>
#include <cmath>

namespace quantjit {
namespace {

constexpr std::size_t kMostSampledRows = 1024;
constexpr std::size_t kMostSampledValues = std::size_t{1} << 20;

bool int8_swamps(double row_range, double spread) {
  const double error = row_range / (255 * std::sqrt(12.0));  // Of rounding to 256 levels.
  return spread > 0 && error > 0.1 * spread;
}

double range_of(std::span<const float> row) {
  float low = row[0];
  float high = row[0];
  for (const float value : row) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  return static_cast<double>(high) - low;
}

/// The value that has `rank` others below it. NaNs must have been left out.
double ranked(std::vector<double>& values, std::size_t rank) {
  const auto place = values.begin() + static_cast<std::ptrdiff_t>(rank);
  std::nth_element(values.begin(), place, values.end());
  return *place;
}

}  // namespace

ColumnSpreads::ColumnSpreads(std::size_t rows, std::size_t dim)
    : dim_(dim),
      sample_step_(rows / std::clamp<std::size_t>(kMostSampledValues / dim, 16, kMostSampledRows) +
                   1),
      sums_(dim),
      squares_(dim) {}

void ColumnSpreads::add(std::span<const float> rows) {
  for (; !rows.empty(); rows = rows.subspan(dim_)) {
    const std::span<const float> row = rows.first(dim_);
    if (count_++ % sample_step_ == 0) sample_.insert(sample_.end(), row.begin(), row.end());
    const double range = range_of(row);
    squared_ranges_ += range * range;
    for (std::size_t i = 0; i < dim_; ++i) {
      const double difference = static_cast<double>(row[i]) - sample_[i];
      sums_[i] += difference;
      squares_[i] += difference * difference;
    }
  }
}

double ColumnSpreads::spread(std::size_t column) const {
  const auto count = static_cast<double>(std::max<std::size_t>(count_, 1));
  const double mean = sums_[column] / count;
  return std::sqrt(std::max(squares_[column] / count - mean * mean, 0.0));
}

// A few outliers can make a column seem widely spread, so this ignores a tenth at either end.
bool ColumnSpreads::swamps_typical_values() const {
  const std::size_t rows = sample_.size() / dim_;
  std::vector<double> values(rows);
  for (std::size_t i = 0; i < rows; ++i)
    values[i] = range_of(std::span(sample_).subspan(i * dim_, dim_));
  const double range = ranked(values, (rows - 1) / 2);
  for (std::size_t column = 0; column < dim_; ++column) {
    for (std::size_t i = 0; i < rows; ++i) values[i] = sample_[i * dim_ + column];
    const double high = ranked(values, rows - 1 - rows / 10);
    if (int8_swamps(range, (high - ranked(values, rows / 10)) / 2)) return true;
  }
  return false;
}

bool ColumnSpreads::int8_swamps_a_column() const {
  // The quantizer refuses values that are not finite, and says where they are.
  const auto is_finite = [](double sum) { return std::isfinite(sum); };
  if (count_ == 0 || !std::ranges::all_of(sums_, is_finite)) return false;
  const double range = std::sqrt(squared_ranges_ / static_cast<double>(count_));
  for (std::size_t column = 0; column < dim_; ++column) {
    if (int8_swamps(range, spread(column))) return true;
  }
  return swamps_typical_values();
}

}  // namespace quantjit
