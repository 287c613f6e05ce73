// The definition of the linear layer, one row at a time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "ref/floats.h"
#include "ref/product.h"

namespace quantjit::ref {

/// The longest dot product that int32 holds for any codes and zero points: 255 * 255 * 2^15 < 2^31.
constexpr std::size_t kMaxSegment = std::size_t{1} << 15;

/// Very small and very large rows are rescaled before they are quantized, so that both the scale
/// and its inverse fit in fp32. A row whose widest group spans less than 1 / kOrdinaryRange is
/// multiplied by kRescale, and one that spans kOrdinaryRange or more is divided by it.
constexpr float kOrdinaryRange = 0x1p60F;
constexpr float kRescale = 0x1p64F;
/// A group's range counts as at least this, which keeps the inverse scale finite.
constexpr float kLeastRange = 0x1p-110F;

/// How a row's K inputs are divided. The values of a group share a scale, and a group size of 0
/// stands for the whole row. For example, with groups of 128 activations and of 64 weights:
///
///     activations  |      group 0      |      group 1      |
///     weights      | group 0 | group 1 | group 2 | group 3 |
///     segments     |    0    |    1    |    2    |    3    |
struct Grouping {
  std::size_t activation_span() const { return activation_group != 0 ? activation_group : inputs; }
  std::size_t weight_span() const { return weight_group != 0 ? weight_group : inputs; }
  std::size_t weight_groups() const { return (inputs - 1) / weight_span() + 1; }
  /// A segment lies within one group of each side, and is summed in integers.
  std::size_t segment() const { return std::min({activation_span(), weight_span(), kMaxSegment}); }
  std::size_t segments() const { return (inputs - 1) / segment() + 1; }

  std::size_t inputs = 0;
  std::size_t activation_group = 0;
  std::size_t weight_group = 0;
};

/// Quantized weights, in a form that is the same on every CPU.
struct QuantizedMatrix {
  int largest_code() const { return (1 << (bits - 1)) - 1; }

  Grouping grouping;
  std::size_t outputs;
  unsigned bits;
  int top_activation = 255;  ///< The inputs that meet these weights get codes from 0 to this.
  std::vector<std::int8_t> codes = {};        ///< [outputs, inputs]
  std::vector<float> scales = {};             ///< [outputs, weight groups]
  std::vector<std::int8_t> zero_points = {};  ///< The same, or empty.
};

/// The scratch bytes that `quantized_linear_row` needs.
std::size_t quantized_row_size(const Grouping& grouping);

void quantized_linear_row(SourceRow in, const QuantizedMatrix& weights, std::span<const float> bias,
                          const Epilogue& epilogue, std::byte* scratch, void* out);

/// `weights` is [bias.size(), in.size].
void float_linear_row(SourceRow in, std::span<const float> weights, std::span<const float> bias,
                      const Epilogue& epilogue, void* out);

/// y = x0 * y + x, with the product rounded before the sum, as in PyTorch.
void cross_row(const float* x0, const float* x, std::size_t count, void* y);

}  // namespace quantjit::ref

template <>
inline constexpr auto quantjit::kFields<quantjit::ref::Grouping> =
    fields(field("inputs", &ref::Grouping::inputs),
           field("activation_group", &ref::Grouping::activation_group),
           field("weight_group", &ref::Grouping::weight_group));
