// Where the operands of the quantized matrix product lie in memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "checks.h"
#include "cpu_facts.h"
#include "jit/tile.h"
#include "ref/linear.h"

namespace quantjit::jit {

/// What a row of activations holds for each segment. The kernels start a segment's sum at
/// `zero_point * (the weights' sum) + code_sum * (their zero point)`, and add the raw products.
struct SegmentTerms {
  float scale;
  std::int32_t zero_point;  ///< Negated.
  std::int32_t code_sum;    ///< Of the codes less their zero point, negated.
  std::int32_t cross_term;  ///< Negated; only in a crossed format.
};

/// Quantized activations lie in two arrays: the codes, and for each row its SegmentTerms followed
/// by the float that its sums are multiplied by.
///
/// A panel of weights holds, for each segment: each column's sum of codes, then its negated cross
/// term, its zero point and its scale if it has them, then the codes. After the last come each
/// column's scale, unless the segments had one, and bias.
struct DotLayout {
  std::size_t padded_inputs() const { return round_up(grouping.inputs, kDotStep); }
  std::size_t code_row_bytes() const { return padded_inputs() * format.code_bytes; }
  std::size_t term_row_bytes() const {
    return grouping.segments() * sizeof(SegmentTerms) + sizeof(float);
  }

  bool has_group_scales() const { return grouping.weight_group != 0; }
  /// Up to 256 int8 sum to an int16.
  std::size_t column_sum_bytes() const { return grouping.segment() <= 256 ? 2 : 4; }
  std::size_t cross_terms_offset(std::size_t width) const { return width * column_sum_bytes(); }
  std::size_t zero_points_offset(std::size_t width) const {
    return cross_terms_offset(width) + (format.is_crossed ? width * sizeof(std::int32_t) : 0);
  }
  std::size_t scales_offset(std::size_t width) const {
    return zero_points_offset(width) + (has_zero_points ? width : 0);
  }
  std::size_t codes_offset(std::size_t width) const {
    return round_up(scales_offset(width) + (has_group_scales() ? width * sizeof(float) : 0),
                    kCacheLine);
  }
  std::size_t code_bytes(std::size_t count, std::size_t width) const {
    return round_up(count, kDotStep) * width * bits / 8;
  }
  std::size_t bias_offset(std::size_t width) const {
    return has_group_scales() ? 0 : width * sizeof(float);
  }
  std::size_t panel_bytes(std::size_t width) const {
    return round_up(grouping.segments() * codes_offset(width) + code_bytes(grouping.inputs, width) +
                        bias_offset(width) + width * sizeof(float),
                    kCacheLine);
  }

  std::string name() const {
    return concat("int", bits, "-k", grouping.inputs, "-ag", grouping.activation_group, "-wg",
                  grouping.weight_group, has_zero_points ? "-zp" : "",
                  format.is_crossed ? "-crossed" : "");
  }

  ref::Grouping grouping;
  unsigned bits;
  bool has_zero_points;
  DotFormat format;
};

}  // namespace quantjit::jit
