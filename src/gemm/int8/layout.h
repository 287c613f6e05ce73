// Where the operands of the quantized matrix product lie in memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/checks.h"
#include "base/cpu_facts.h"
#include "gemm/int8/product.h"

namespace quantjit::jit {

/// What a kernel needs to know about one segment of a row of activations. For codes a and w with
/// zero points za and zw,
///
///     sum (a - za)(w - zw)  =  sum a * w  -  za * sum w  -  zw * sum (a - za),
///
/// so a kernel starts from the last two terms and then adds the raw products.
struct SegmentTerms {
  float scale;
  std::int32_t zero_point;    ///< -za
  std::int32_t code_sum;      ///< -sum (a - za); only where the weights have zero points.
  std::int32_t product_term;  ///< For the Int8Product's own use.
};

/// For AMX, the codes of this many rows are interleaved, a tile's depth at a time.
constexpr std::size_t kTiledRows = 32;

/// Quantized activations lie in two arrays, with a row in each for every row of the input:
///
///     codes   | K codes in the product's format, padded to whole steps |
///     terms   | SegmentTerms 0 | SegmentTerms 1 | ... | the factor for the row's sums (fp32) |
///
/// In a panel of weights, each part but the blocks has one value per column:
///
///     panel     | segment 0 | segment 1 | ... | scales, unless in the segments | biases |
///     segment   | sums of weights | zero points, if any | scales, if grouped | padding | block |
///
/// The padding ends on a cache line, and the product decides what is in the block.
struct Int8Layout {
  const Int8Product::Format& format() const { return product->format(); }

  std::size_t code_row_bytes() const {
    return round_up(grouping.inputs, kInt8Step) * format().code_bytes;
  }
  std::size_t term_row_bytes() const {
    return grouping.segments() * sizeof(SegmentTerms) + sizeof(float);
  }

  /// Kernels see each weight at this many times its value. Sums and zero points are stored so too.
  int weight_factor() const { return bits == 4 && format().int4_in_high_half ? 16 : 1; }

  bool has_group_scales() const { return grouping.weight_group != 0; }
  /// An int16 holds the sum of up to 256 int8.
  std::size_t column_sum_bytes() const { return grouping.segment() <= 256 ? 2 : 4; }

  // From the start of a segment, in a panel of `width` columns.
  std::size_t zero_points_offset(std::size_t width) const { return width * column_sum_bytes(); }
  std::size_t scales_offset(std::size_t width) const {
    return zero_points_offset(width) + (has_zero_points ? width : 0);
  }
  std::size_t block_offset(std::size_t width) const {
    return round_up(scales_offset(width) + (has_group_scales() ? width * sizeof(float) : 0),
                    kCacheLine);
  }
  std::size_t segment_bytes(std::size_t inputs, std::size_t width) const {
    return block_offset(width) + product->block_bytes({inputs, width, bits});
  }

  /// From the end of the last segment.
  std::size_t bias_offset(std::size_t width) const {
    return has_group_scales() ? 0 : width * sizeof(float);
  }
  std::size_t panel_bytes(std::size_t width) const {
    const std::size_t whole = grouping.segments() - 1;
    return round_up(whole * segment_bytes(grouping.segment(), width) +
                        segment_bytes(grouping.inputs - whole * grouping.segment(), width) +
                        bias_offset(width) + width * sizeof(float),
                    kCacheLine);
  }

  const Int8Product* product = nullptr;
  ref::Grouping grouping = {};
  unsigned bits = 8;
  bool has_zero_points = false;
  int top_activation = 255;
};

inline Int8Layout choose_layout(const IsaFacts& isa, const ref::QuantizedMatrix& weights) {
  return {&choose_int8_product(isa, weights), weights.grouping, weights.bits,
          !weights.zero_points.empty(), weights.top_activation};
}

}  // namespace quantjit::jit

template <>
inline constexpr auto quantjit::kFields<quantjit::jit::Int8Layout> = fields(
    field("product", &jit::Int8Layout::product), field("", &jit::Int8Layout::grouping),
    field("bits", &jit::Int8Layout::bits), field("zero_points", &jit::Int8Layout::has_zero_points),
    field("top_activation", &jit::Int8Layout::top_activation));
