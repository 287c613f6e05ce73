#include "ref/quantize_weights.h"

#include <cmath>

namespace quantjit::ref {
namespace {

struct WeightGrid {
  float scale;
  double zero_point;
};

/// The grid always represents zero exactly. A symmetric one leaves the lowest code unused, so that
/// the largest magnitude is exact with either sign.
WeightGrid fit_grid(SourceRow weights, std::size_t begin, std::size_t end, int largest,
                    WeightRange range) {
  double low = 0;
  double high = 0;
  for (std::size_t i = begin; i < end; ++i) {
    low = std::min<double>(low, weights[i]);
    high = std::max<double>(high, weights[i]);
  }
  const bool symmetric = range == WeightRange::symmetric;
  const double step = symmetric ? std::max(high, -low) / largest : (high - low) / (2 * largest + 1);
  auto scale = static_cast<float>(step);
  // A subnormal scale is coarse, and rounding it down would clip the largest weights.
  if (!std::isnormal(scale)) scale = std::nextafter(scale, 1.0F);
  return {scale, symmetric ? 0 : std::nearbyint(-low / scale) - largest - 1};
}

}  // namespace

QuantizedMatrix empty_matrix(const LinearShape& shape, const LinearOptions& options) {
  return {{shape.inputs, options.activation_group, options.weight_group},
          shape.outputs,
          options.weight_type == WeightType::int4 ? 4U : 8U};
}

QuantizedMatrix quantize_weights(SourceRow weights, const LinearShape& shape,
                                 const LinearOptions& options) {
  QuantizedMatrix matrix = empty_matrix(shape, options);
  const int largest = matrix.largest_code();
  std::optional<WeightGrid> shared;
  if (options.weight_scales == WeightScales::per_tensor)
    shared = fit_grid(weights, 0, weights.size, largest, options.weight_range);

  matrix.codes.resize(weights.size);
  for (std::size_t begin = 0, end = 0; begin < weights.size; begin = end) {
    end = begin + std::min(matrix.grouping.weight_span(), shape.inputs - begin % shape.inputs);
    const WeightGrid grid =
        shared ? *shared : fit_grid(weights, begin, end, largest, options.weight_range);
    matrix.scales.push_back(grid.scale);
    if (options.weight_range == WeightRange::with_zero_points)
      matrix.zero_points.push_back(static_cast<std::int8_t>(grid.zero_point));
    for (std::size_t i = begin; i < end; ++i) {
      const double code =
          std::nearbyint(static_cast<double>(weights[i]) / grid.scale) + grid.zero_point;
      matrix.codes[i] = static_cast<std::int8_t>(std::clamp<double>(code, -largest - 1, largest));
    }
  }
  return matrix;
}

}  // namespace quantjit::ref
