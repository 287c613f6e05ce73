#include "linear/weights.h"

#include <cmath>

#include "base/checks.h"
#include "linear/stored.h"
#include "ref/quantize_weights.h"

namespace quantjit {
namespace {

void check_weights(ConstFloatSpan weights, std::size_t count) {
  require_enum(weights.type(), "the weights' type");
  require_exact_size(weights, count, "weights");
  for (std::size_t i = 0; i < count; ++i) {
    const float value = ref::load_float(weights.data(), weights.type(), i);
    require(std::isfinite(value), "weights element ", i, " is ", value);
  }
}

/// Returns one value per group. The caller may give that many, or one for the whole tensor.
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
  return ref::quantize_weights({weights.data(), weights.type(), weights.size()}, shape, options);
}

ref::QuantizedMatrix import_weights(const LinearShape& shape, const QuantizedWeights& weights,
                                    const LinearOptions& options) {
  require(is_quantized(options.weight_type),
          "quantized weights need a weight type of int8 or int4");
  ref::QuantizedMatrix matrix = ref::empty_matrix(shape, options);
  const std::size_t groups = shape.outputs * matrix.grouping.weight_groups();
  require_exact_size(weights.codes, shape.inputs * shape.outputs, "codes");
  require_codes(weights.codes, matrix.largest_code(), "codes");
  require_codes(weights.zero_points, matrix.largest_code(), "zero_points");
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

std::vector<float> weight_values(const LinearWeights& stored) {
  const auto* matrix = std::get_if<ref::QuantizedMatrix>(&stored.weights);
  return matrix != nullptr ? ref::dequantize_weights(*matrix) : std::get<1>(stored.weights);
}

std::vector<float> round_weights(ConstFloatSpan weights, std::size_t count, FloatType type) {
  check_weights(weights, count);
  std::vector<float> rounded(count);
  for (std::size_t i = 0; i < count; ++i) {
    const float value = ref::load_float(weights.data(), weights.type(), i);
    rounded[i] = ref::round_to(type, value);
    require(std::isfinite(rounded[i]), "weights element ", i, " is ", value, ", too large for ",
            spelling(type));
  }
  return rounded;
}

}  // namespace quantjit
