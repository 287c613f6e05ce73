#include "linear/dot_packing.h"

namespace quantjit {
namespace {

class ColumnPacker {
 public:
  ColumnPacker(const ref::QuantizedMatrix& weights, const jit::DotLayout& layout,
               const PanelColumns& columns, std::size_t column)
      : weights_(weights),
        layout_(layout),
        width_(columns.width),
        column_(column),
        output_(columns.first + column),
        factor_(layout.bits == 4 ? 16 : 1) {}

  /// Returns the end of the segment.
  std::uint8_t* pack_segment(std::size_t begin, std::uint8_t* segment) const {
    const ref::Grouping& grouping = weights_.grouping;
    const std::span codes = std::span(weights_.codes)
                                .subspan(output_ * grouping.inputs + begin,
                                         std::min(grouping.segment(), grouping.inputs - begin));
    std::int32_t sum = 0;
    for (const std::int8_t code : codes) sum += code * factor_;
    layout_.column_sum_bytes() == 2 ? ref::store(segment, column_, static_cast<std::int16_t>(sum))
                                    : ref::store(segment, column_, sum);
    const std::size_t group = output_ * grouping.weight_groups() + begin / grouping.weight_span();
    if (layout_.has_zero_points) {
      ref::store(segment + layout_.zero_points_offset(width_), column_,
                 static_cast<std::int8_t>(weights_.zero_points[group] * factor_));
    }
    if (layout_.has_group_scales())
      ref::store(segment + layout_.scales_offset(width_), column_, weights_.scales[group]);
    pack_codes(codes, segment + layout_.codes_offset(width_));
    return segment + layout_.codes_offset(width_) + layout_.code_bytes(codes.size(), width_);
  }

 private:
  void pack_codes(std::span<const std::int8_t> codes, std::uint8_t* packed) const {
    const std::size_t depth = layout_.format.depth;
    for (std::size_t step = 0, k = 0; k < codes.size(); ++step) {
      std::uint8_t* bytes = packed + (step * layout_.bits / 8 * width_ + column_) * depth;
      for (std::size_t i = 0; i < depth && k < codes.size(); ++i, ++k) {
        const auto code = static_cast<std::uint8_t>(codes[k]);
        bytes[i] |=
            layout_.bits == 8 ? code : static_cast<std::uint8_t>((code & 0xf) << step % 2 * 4);
      }
    }
  }

  const ref::QuantizedMatrix& weights_;
  const jit::DotLayout& layout_;
  std::size_t width_;
  std::size_t column_;
  std::size_t output_;
  int factor_;
};

}  // namespace

void pack_dot_panel(const ref::QuantizedMatrix& weights, std::span<const float> bias,
                    const jit::DotLayout& layout, const PanelColumns& columns,
                    std::uint8_t* panel) {
  for (std::size_t column = 0; column < columns.count; ++column) {
    const ColumnPacker packer(weights, layout, columns, column);
    std::uint8_t* next = panel;
    for (std::size_t begin = 0; begin < layout.grouping.inputs;
         begin += layout.grouping.segment()) {
      next = packer.pack_segment(begin, next);
    }
    if (!layout.has_group_scales())
      ref::store(next, column, weights.scales[columns.first + column]);
    ref::store(next + layout.bias_offset(columns.width), column, bias[columns.first + column]);
  }
}

}  // namespace quantjit
