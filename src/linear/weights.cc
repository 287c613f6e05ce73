#include "linear/weights.h"

#include <cmath>
#include <limits>

#include "checks.h"

namespace quantjit {
namespace {

void check_weights(ConstFloatSpan weights, std::size_t count) {
  require_enum(weights.type(), FloatType::bfloat16, "the weights' type");
  require_exact_size(weights, count, "weights");
  for (std::size_t i = 0; i < count; ++i) {
    const float value = ref::load_float(weights.data(), weights.type(), i);
    require(std::isfinite(value), "weights element ", i, " is ", value);
  }
}

ref::QuantizedMatrix empty_matrix(const LinearShape& shape, const LinearOptions& options) {
  return {{shape.inputs, options.activation_group, options.weight_group},
          shape.outputs,
          options.weight_type == WeightType::int4 ? 4U : 8U};
}

int largest_code(const ref::QuantizedMatrix& matrix) { return (1 << (matrix.bits - 1)) - 1; }

struct Grid {
  float scale;
  double zero_point;
};

/// Zero always has a code of its own. A symmetric grid leaves the lowest code unused, so that the
/// largest magnitude has one too.
Grid fit_grid(ref::SourceRow weights, std::size_t begin, std::size_t end, int largest,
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

/// `size` values, from as many or from a single one.
template <class Target, class T>
std::vector<Target> per_group(std::span<const T> values, std::size_t size, const char* what) {
  require(values.size() == 1 || values.size() == size, what, " holds ", values.size(),
          " elements, but the shape and weight_group need ", size, ", or 1 for the whole tensor");
  std::vector<Target> expanded(size);
  for (std::size_t i = 0; i < size; ++i)
    expanded[i] = static_cast<Target>(values[values.size() == 1 ? 0 : i]);
  return expanded;
}

template <class T>
void require_codes(std::span<const T> values, int largest, const char* what) {
  require_valid(values, what);
  for (std::size_t i = 0; i < values.size(); ++i) {
    require(values[i] >= -largest - 1 && values[i] <= largest, what, " element ", i, " is ",
            values[i], ", outside [", -largest - 1, ", ", largest, "]");
  }
}

}  // namespace

ref::QuantizedMatrix quantize_weights(const LinearShape& shape, ConstFloatSpan weights,
                                      const LinearOptions& options) {
  require(options.weight_group == 0 || options.weight_scales != WeightScales::per_tensor,
          "weight_group is set, but the scales are per tensor");
  check_weights(weights, shape.inputs * shape.outputs);
  const ref::SourceRow values{weights.data(), weights.type(), weights.size()};
  ref::QuantizedMatrix matrix = empty_matrix(shape, options);
  const int largest = largest_code(matrix);
  std::optional<Grid> shared;
  if (options.weight_scales == WeightScales::per_tensor)
    shared = fit_grid(values, 0, values.size, largest, options.weight_range);

  matrix.codes.resize(values.size);
  for (std::size_t begin = 0, end = 0; begin < values.size; begin = end) {
    end = begin + std::min(matrix.grouping.weight_span(), shape.inputs - begin % shape.inputs);
    const Grid grid =
        shared ? *shared : fit_grid(values, begin, end, largest, options.weight_range);
    matrix.scales.push_back(grid.scale);
    if (options.weight_range == WeightRange::with_zero_points)
      matrix.zero_points.push_back(static_cast<std::int8_t>(grid.zero_point));
    for (std::size_t i = begin; i < end; ++i) {
      const double code =
          std::nearbyint(static_cast<double>(values[i]) / grid.scale) + grid.zero_point;
      matrix.codes[i] = static_cast<std::int8_t>(std::clamp<double>(code, -largest - 1, largest));
    }
  }
  return matrix;
}

ref::QuantizedMatrix import_weights(const LinearShape& shape, const QuantizedWeights& weights,
                                    const LinearOptions& options) {
  ref::QuantizedMatrix matrix = empty_matrix(shape, options);
  const std::size_t groups = shape.outputs * matrix.grouping.weight_groups();
  require_exact_size(weights.codes, shape.inputs * shape.outputs, "codes");
  require_codes(weights.codes, largest_code(matrix), "codes");
  require_codes(weights.zero_points, largest_code(matrix), "zero_points");
  require_valid(weights.scales, "scales");
  require_finite(weights.scales, "scales");
  matrix.codes.assign(weights.codes.begin(), weights.codes.end());
  matrix.scales = per_group<float>(weights.scales, groups, "scales");
  if (!weights.zero_points.empty())
    matrix.zero_points = per_group<std::int8_t>(weights.zero_points, groups, "zero_points");
  // PyTorch's symmetric weights come with zero points that are all zero.
  if (std::ranges::all_of(matrix.zero_points, [](std::int8_t point) { return point == 0; }))
    matrix.zero_points = {};
  return matrix;
}

std::vector<float> round_weights(ConstFloatSpan weights, std::size_t count, FloatType type) {
  check_weights(weights, count);
  std::vector<float> rounded(count);
  for (std::size_t i = 0; i < count; ++i) {
    const float value = ref::load_float(weights.data(), weights.type(), i);
    rounded[i] = ref::round_to(type, value);
    require(std::isfinite(rounded[i]), "weights element ", i, " is ", value, ", too large for ",
            type_name(type));
  }
  return rounded;
}

std::vector<float> checked_bias(std::span<const float> bias, std::size_t outputs) {
  require_empty_or_finite(bias, outputs, "bias");
  return bias.empty() ? std::vector<float>(outputs) : std::vector<float>(bias.begin(), bias.end());
}

}  // namespace quantjit
