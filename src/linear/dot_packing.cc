#include "linear/dot_packing.h"

namespace quantjit {
namespace {

/// One column of one segment: its place among the canonical weights, and in the panel.
struct Strip {
  std::size_t column;
  std::size_t first_code;
  std::size_t count;
  std::size_t group;
  std::size_t offset;  ///< Of the segment in the panel.
};

/// Returns the offset of what follows the segments.
template <class Visit>
std::size_t for_each_strip(const jit::DotLayout& layout, const PanelColumns& columns, Visit visit) {
  const ref::Grouping& grouping = layout.grouping;
  std::size_t offset = 0;
  for (std::size_t begin = 0; begin < grouping.inputs; begin += grouping.segment()) {
    const std::size_t count = std::min(grouping.segment(), grouping.inputs - begin);
    for (std::size_t column = 0; column < columns.count; ++column) {
      const std::size_t output = columns.first + column;
      visit(Strip{column, output * grouping.inputs + begin, count,
                  output * grouping.weight_groups() + begin / grouping.weight_span(), offset});
    }
    offset += layout.codes_offset(columns.width) + layout.code_bytes(count, columns.width);
  }
  return offset;
}

/// Calls `visit(index among the canonical codes, offset of its byte in the panel, its lowest bit)`.
template <class Visit>
void for_each_code(const jit::DotLayout& layout, std::size_t width, const Strip& strip,
                   Visit visit) {
  const std::size_t depth = layout.format.depth;
  const std::size_t codes = strip.offset + layout.codes_offset(width);
  for (std::size_t step = 0, k = 0; k < strip.count; ++step) {
    const std::size_t first = codes + (step * layout.bits / 8 * width + strip.column) * depth;
    for (std::size_t i = 0; i < depth && k < strip.count; ++i, ++k)
      visit(strip.first_code + k, first + i, step * layout.bits % 8);
  }
}

/// Each code meets the one two places on, within every four.
std::int32_t cross_term(std::span<const std::int8_t> codes) {
  std::int32_t sum = 0;
  for (std::size_t k = 0; k + 2 < codes.size(); ++k) sum += k % 4 < 2 ? codes[k] * codes[k + 2] : 0;
  return sum;
}

}  // namespace

void pack_dot_panel(const ref::QuantizedMatrix& weights, std::span<const float> bias,
                    const jit::DotLayout& layout, const PanelColumns& columns,
                    std::uint8_t* panel) {
  const int factor = 1 << (8 - layout.bits);
  const std::size_t end = for_each_strip(layout, columns, [&](const Strip& strip) {
    std::int32_t sum = 0;
    for_each_code(
        layout, columns.width, strip, [&](std::size_t i, std::size_t byte, std::size_t bit) {
          sum += weights.codes[i] * factor;
          panel[byte] |= static_cast<std::uint8_t>((weights.codes[i] & (255 / factor)) << bit);
        });
    std::uint8_t* segment = panel + strip.offset;
    layout.column_sum_bytes() == 2
        ? ref::store(segment, strip.column, static_cast<std::int16_t>(sum))
        : ref::store(segment, strip.column, sum);
    if (layout.format.is_crossed) {
      ref::store(segment + layout.cross_terms_offset(columns.width), strip.column,
                 -factor * factor * cross_term({&weights.codes[strip.first_code], strip.count}));
    }
    if (layout.has_zero_points) {
      ref::store(segment + layout.zero_points_offset(columns.width), strip.column,
                 static_cast<std::int8_t>(weights.zero_points[strip.group] * factor));
    }
    if (layout.has_group_scales())
      ref::store(segment + layout.scales_offset(columns.width), strip.column,
                 weights.scales[strip.group]);
  });
  for (std::size_t column = 0; column < columns.count; ++column) {
    if (!layout.has_group_scales())
      ref::store(panel + end, column, weights.scales[columns.first + column]);
    ref::store(panel + end + layout.bias_offset(columns.width), column,
               bias[columns.first + column]);
  }
}

void unpack_dot_panel(const std::uint8_t* panel, const jit::DotLayout& layout,
                      const PanelColumns& columns, ref::QuantizedMatrix& weights,
                      std::span<float> bias) {
  const unsigned spare_bits = 8 - layout.bits;
  const auto narrow = [&](int top_bits) {
    return static_cast<std::int8_t>(static_cast<std::int8_t>(top_bits) >> spare_bits);
  };
  const std::size_t end = for_each_strip(layout, columns, [&](const Strip& strip) {
    for_each_code(layout, columns.width, strip,
                  [&](std::size_t i, std::size_t byte, std::size_t bit) {
                    weights.codes[i] = narrow(panel[byte] >> bit << spare_bits);
                  });
    const std::uint8_t* segment = panel + strip.offset;
    if (layout.has_zero_points)
      weights.zero_points[strip.group] =
          narrow(segment[layout.zero_points_offset(columns.width) + strip.column]);
    if (layout.has_group_scales())
      weights.scales[strip.group] =
          ref::load<float>(segment + layout.scales_offset(columns.width), strip.column);
  });
  for (std::size_t column = 0; column < columns.count; ++column) {
    if (!layout.has_group_scales())
      weights.scales[columns.first + column] = ref::load<float>(panel + end, column);
    bias[columns.first + column] =
        ref::load<float>(panel + end + layout.bias_offset(columns.width), column);
  }
}

}  // namespace quantjit
