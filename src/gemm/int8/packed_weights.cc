#include "gemm/int8/packed_weights.h"

#include <numeric>

#include "base/pages.h"

namespace quantjit {
namespace {

/// The weights of one column in one segment.
struct ColumnSegment {
  jit::WeightBlock block;
  std::size_t column;      ///< In the panel.
  std::size_t first_code;  ///< In the matrix's codes.
  std::size_t group;       ///< In the matrix's scales and zero points.
  std::size_t offset;      ///< Of the segment in the panel.
};

/// Returns the offset of what follows the segments.
template <class Visit>
std::size_t for_each_column_segment(const jit::Int8Layout& layout, const Panel& panel,
                                    Visit visit) {
  const ref::Grouping& grouping = layout.grouping;
  std::size_t offset = 0;
  for (std::size_t begin = 0; begin < grouping.inputs; begin += grouping.segment()) {
    const std::size_t inputs = std::min(grouping.segment(), grouping.inputs - begin);
    for (std::size_t column = 0; column < panel.columns; ++column) {
      const std::size_t output = panel.first_column + column;
      visit(ColumnSegment{{inputs, panel.width, layout.bits},
                          column,
                          output * grouping.inputs + begin,
                          output * grouping.weight_groups() + begin / grouping.weight_span(),
                          offset});
    }
    offset += layout.segment_bytes(inputs, panel.width);
  }
  return offset;
}

void pack_segment(const ref::QuantizedMatrix& weights, const jit::Int8Layout& layout,
                  const ColumnSegment& part, std::uint8_t* segment) {
  const std::size_t width = part.block.width;
  const auto codes = std::span(weights.codes).subspan(part.first_code, part.block.inputs);
  const std::int32_t sum = layout.weight_factor() * std::accumulate(codes.begin(), codes.end(), 0);
  if (layout.column_sum_bytes() == 2) {
    ref::store(segment, part.column, static_cast<std::int16_t>(sum));
  } else {
    ref::store(segment, part.column, sum);
  }
  if (layout.has_zero_points) {
    ref::store(segment + layout.zero_points_offset(width), part.column,
               static_cast<std::int8_t>(weights.zero_points[part.group] * layout.weight_factor()));
  }
  if (layout.has_group_scales())
    ref::store(segment + layout.scales_offset(width), part.column, weights.scales[part.group]);
  layout.product->pack_column(part.block, part.column, codes, segment + layout.block_offset(width));
}

void unpack_segment(const std::uint8_t* segment, const jit::Int8Layout& layout,
                    const ColumnSegment& part, ref::QuantizedMatrix& weights) {
  const std::size_t width = part.block.width;
  if (layout.has_zero_points) {
    weights.zero_points[part.group] = static_cast<std::int8_t>(
        ref::load<std::int8_t>(segment + layout.zero_points_offset(width), part.column) /
        layout.weight_factor());
  }
  if (layout.has_group_scales())
    weights.scales[part.group] =
        ref::load<float>(segment + layout.scales_offset(width), part.column);
  layout.product->unpack_column(
      part.block, part.column, segment + layout.block_offset(width),
      std::span(weights.codes).subspan(part.first_code, part.block.inputs));
}

/// The bytes start as zeros.
void pack_panel(const ref::QuantizedMatrix& weights, std::span<const float> bias,
                const jit::Int8Layout& layout, const Panel& panel, std::uint8_t* packed) {
  std::uint8_t* tail =
      packed + for_each_column_segment(layout, panel, [&](const ColumnSegment& part) {
        pack_segment(weights, layout, part, packed + part.offset);
      });
  for (std::size_t column = 0; column < panel.columns; ++column) {
    const std::size_t output = panel.first_column + column;
    if (!layout.has_group_scales()) ref::store(tail, column, weights.scales[output]);
    ref::store(tail + layout.bias_offset(panel.width), column, bias[output]);
  }
}

void unpack_panel(const std::uint8_t* packed, const jit::Int8Layout& layout, const Panel& panel,
                  ref::QuantizedMatrix& weights, std::span<float> bias) {
  const std::uint8_t* tail =
      packed + for_each_column_segment(layout, panel, [&](const ColumnSegment& part) {
        unpack_segment(packed + part.offset, layout, part, weights);
      });
  for (std::size_t column = 0; column < panel.columns; ++column) {
    const std::size_t output = panel.first_column + column;
    if (!layout.has_group_scales()) weights.scales[output] = ref::load<float>(tail, column);
    bias[output] = ref::load<float>(tail + layout.bias_offset(panel.width), column);
  }
}

}  // namespace

PackedInt8Weights::PackedInt8Weights(const jit::Int8Layout& layout, const Panels& panels,
                                     const ref::QuantizedMatrix& weights,
                                     std::span<const float> bias)
    : layout_(layout),
      panels_(panels),
      panel_bytes_(layout.panel_bytes(panels[0].width)),
      bytes_(allocate_pages(size() + kSlack)) {
  for (std::size_t i = 0; i < panels.count(); ++i)
    pack_panel(weights, bias, layout, panels[i], bytes_.get() + i * panel_bytes_);
}

std::pair<ref::QuantizedMatrix, std::vector<float>> PackedInt8Weights::unpack() const {
  const std::size_t outputs = panels_.outputs();
  ref::QuantizedMatrix weights{layout_.grouping, outputs, layout_.bits, layout_.top_activation};
  weights.codes.resize(outputs * layout_.grouping.inputs);
  weights.scales.resize(outputs * layout_.grouping.weight_groups());
  weights.zero_points.resize(layout_.has_zero_points ? weights.scales.size() : 0);
  std::vector<float> bias(outputs);
  for (std::size_t i = 0; i < panels_.count(); ++i)
    unpack_panel(panel(i), layout_, panels_[i], weights, bias);
  return {std::move(weights), std::move(bias)};
}

}  // namespace quantjit
