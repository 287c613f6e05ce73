// From a caller's weights to checked ones, in a form that is the same on every CPU.
#pragma once

#include <vector>

#include <quantjit/linear.h>

#include "ref/linear.h"

namespace quantjit {

constexpr bool is_quantized(WeightType type) {
  return type == WeightType::int8 || type == WeightType::int4;
}

/// `type` is one of the float types.
constexpr FloatType float_type(WeightType type) {
  if (type == WeightType::float32) return FloatType::float32;
  return type == WeightType::float16 ? FloatType::float16 : FloatType::bfloat16;
}

// The shape and the options are valid; the arrays are checked here.

ref::QuantizedMatrix quantize_weights(const LinearShape& shape, ConstFloatSpan weights,
                                      const LinearOptions& options);
ref::QuantizedMatrix import_weights(const LinearShape& shape, const QuantizedWeights& weights,
                                    const LinearOptions& options);
/// `count` finite weights, each rounded to `type`.
std::vector<float> round_weights(ConstFloatSpan weights, std::size_t count, FloatType type);

}  // namespace quantjit
