// The definition of the linear layer, one row at a time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "ref/floats.h"

namespace quantjit::ref {

/// The longest dot product that int32 holds for any codes and zero points: 255 * 255 * 2^15 < 2^31.
constexpr std::size_t kMaxSegment = std::size_t{1} << 15;

/// A row whose widest group spans less than 1 / kOrdinaryRange, or at least kOrdinaryRange, is
/// first brought nearer to 1 by kRescale, so that neither its scale nor the inverse leaves fp32.
constexpr float kOrdinaryRange = 0x1p60F;
constexpr float kRescale = 0x1p64F;
/// A group's range counts as at least this, which keeps the inverse scale finite.
constexpr float kLeastRange = 0x1p-110F;

/// Float weights are summed in blocks of this many channels; within a block, tap by tap. With one
/// tap, as in a linear layer, that is simply the order of the inputs.
constexpr std::size_t kChannelBlock = 64;

/// What follows the sums.
struct Epilogue {
  float input_factor = 1;
  Activation activation = {};
  OutputFormat output = {};
};

/// How K is divided. A group of 0 stands for the whole of it.
struct Grouping {
  std::size_t activation_span() const { return activation_group != 0 ? activation_group : inputs; }
  std::size_t weight_span() const { return weight_group != 0 ? weight_group : inputs; }
  std::size_t weight_groups() const { return (inputs - 1) / weight_span() + 1; }
  /// A segment lies within one group of each side, and is summed in integers.
  std::size_t segment() const { return std::min({activation_span(), weight_span(), kMaxSegment}); }
  std::size_t segments() const { return (inputs - 1) / segment() + 1; }

  std::size_t inputs;
  std::size_t activation_group = 0;
  std::size_t weight_group = 0;
};

struct QuantizedMatrix {
  Grouping grouping;
  std::size_t outputs;
  unsigned bits;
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

}  // namespace quantjit::ref
