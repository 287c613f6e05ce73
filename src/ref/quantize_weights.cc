#include "ref/quantize_weights.h"

#include <cmath>

#include "ref/headroom.h"

namespace quantjit::ref {
namespace {

struct WeightGrid {
  float scale;
  double zero_point;
};

float scale_for(double step) {
  const auto scale = static_cast<float>(step);
  // A subnormal scale is coarse, and rounding it down would clip the largest weights.
  return std::isnormal(scale) ? scale : std::nextafter(scale, 1.0F);
}

/// Every grid represents zero exactly.
class WeightQuantizer {
 public:
  WeightQuantizer(const QuantizedMatrix& matrix, const LinearOptions& options)
      : inputs_(matrix.grouping.inputs),
        largest_(matrix.largest_code()),
        is_symmetric_(options.weight_range == WeightRange::symmetric) {
    // 4-bit codes have all the headroom that a chain can use.
    if (matrix.bits == 8 && options.int8_mode != Int8Mode::accurate)
      chain_ = {options.int8_mode == Int8Mode::fast ? 4U : 2U, matrix.top_activation};
  }

  /// The weights are one group, or the whole matrix.
  WeightGrid fit(SourceRow weights) const {
    return chain_ ? fit_with_headroom(weights) : fit_range(weights);
  }

  void round(SourceRow group, const WeightGrid& grid, std::span<std::int8_t> codes) {
    if (chain_) {
      targets_.resize(group.size);
      for (std::size_t k = 0; k < group.size; ++k)
        targets_[k] = static_cast<double>(group[k]) / grid.scale + grid.zero_point;
      return round_with_headroom(targets_, *chain_, codes);
    }
    for (std::size_t k = 0; k < group.size; ++k) {
      const double code =
          std::nearbyint(static_cast<double>(group[k]) / grid.scale) + grid.zero_point;
      codes[k] = static_cast<std::int8_t>(std::clamp<double>(code, -largest_ - 1, largest_));
    }
  }

 private:
  /// A symmetric grid leaves the lowest code unused, so that the largest magnitude is exact with
  /// either sign.
  WeightGrid fit_range(SourceRow weights) const {
    double low = 0;
    double high = 0;
    for (std::size_t i = 0; i < weights.size; ++i) {
      low = std::min<double>(low, weights[i]);
      high = std::max<double>(high, weights[i]);
    }
    if (is_symmetric_) return {scale_for(std::max(high, -low) / largest_), 0};
    const float scale = scale_for((high - low) / (2 * largest_ + 1));
    return {scale, std::nearbyint(-low / scale) - largest_ - 1};
  }

  /// Kernels multiply the codes before they subtract the zero point. So it puts the weights' mean
  /// at code 0, where they need the least headroom.
  WeightGrid fit_with_headroom(SourceRow weights) const {
    double center = 0;
    for (std::size_t i = 0; i < weights.size && !is_symmetric_; ++i) center += weights[i];
    center /= static_cast<double>(weights.size);
    const double step =
        step_with_headroom(weights, std::min(inputs_, weights.size), center, *chain_);
    const float scale = scale_for(std::max(step, std::abs(center) / largest_));
    return {scale, std::nearbyint(-center / scale)};
  }

  std::size_t inputs_;
  int largest_;
  bool is_symmetric_;
  std::optional<Chain> chain_;
  std::vector<double> targets_;
};

}  // namespace

QuantizedMatrix empty_matrix(const LinearShape& shape, const LinearOptions& options) {
  return {.grouping = {shape.inputs, options.activation_group, options.weight_group},
          .outputs = shape.outputs,
          .bits = options.weight_type == WeightType::int4 ? 4U : 8U,
          .top_activation = options.int8_mode == Int8Mode::fast ? 127 : 255};
}

QuantizedMatrix quantize_weights(SourceRow weights, const LinearShape& shape,
                                 const LinearOptions& options) {
  QuantizedMatrix matrix = empty_matrix(shape, options);
  WeightQuantizer quantizer(matrix, options);
  std::optional<WeightGrid> shared;
  if (options.weight_scales == WeightScales::per_tensor) shared = quantizer.fit(weights);

  matrix.codes.resize(weights.size);
  for (std::size_t begin = 0, size = 0; begin < weights.size; begin += size) {
    size = std::min(matrix.grouping.weight_span(), shape.inputs - begin % shape.inputs);
    const SourceRow group{
        static_cast<const std::byte*>(weights.data) + begin * size_of(weights.type), weights.type,
        size};
    const WeightGrid grid = shared ? *shared : quantizer.fit(group);
    matrix.scales.push_back(grid.scale);
    if (options.weight_range == WeightRange::with_zero_points)
      matrix.zero_points.push_back(static_cast<std::int8_t>(grid.zero_point));
    quantizer.round(group, grid, std::span(matrix.codes).subspan(begin, size));
  }
  return matrix;
}

std::vector<float> dequantize_weights(const QuantizedMatrix& matrix) {
  const Grouping& grouping = matrix.grouping;
  std::vector<float> weights(matrix.codes.size());
  for (std::size_t begin = 0, group = 0; begin < weights.size(); ++group) {
    const std::size_t end =
        begin + std::min(grouping.weight_span(), grouping.inputs - begin % grouping.inputs);
    const int zero_point = matrix.zero_points.empty() ? 0 : matrix.zero_points[group];
    for (; begin < end; ++begin)
      weights[begin] = matrix.scales[group] * static_cast<float>(matrix.codes[begin] - zero_point);
  }
  return weights;
}

}  // namespace quantjit::ref
