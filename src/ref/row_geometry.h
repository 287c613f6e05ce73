// Where the parts of a table row lie. A quantized row's "terms" are its scale and its bias.
//
//     pytorch layout   | codes ...           | scale | bias | padding up to the stride |
//     tbe layout       | scale | bias | codes ...           | padding up to the stride |
//     float formats    | values ...                         | padding up to the stride |
//     int8_inline      | codes ...                          | padding up to the stride |
//
// See ref/inline_rows.h for where the terms of `int8_inline` are.
// Codes of 4 and 2 bits fill each byte from its lowest bits up.
#pragma once

#include <cstddef>
#include <optional>

#include "base/options.h"
#include "ref/float8.h"

namespace quantjit::ref {

struct RowGeometry {
  bool quantized() const { return bits <= 8 && !is_float8(); }
  bool is_float8() const {
    return format == RowFormat::float8_e4m3 || format == RowFormat::float8_e5m2;
  }
  bool has_inline_terms() const { return format == RowFormat::int8_inline; }
  /// The bytes that hold the first `count` values.
  std::size_t bytes_of(std::size_t count) const { return (count * bits + 7) / 8; }
  float largest_code() const { return static_cast<float>((1U << bits) - 1); }

  RowFormat format = RowFormat::int8;
  std::size_t dim = 0;
  unsigned bits = 8;  ///< Per value.
  /// The type of the scale and bias in a quantized row, and of 16- and 32-bit values.
  FloatType float_type = FloatType::float32;
  std::size_t values_offset = 0;
  std::size_t terms_offset = 0;
  std::size_t row_bytes = 0;  ///< Without the padding.
  std::size_t stride = 0;
  Float8Format float8 = {};  ///< Only for 8-bit floats.
};

/// `spec` has a valid format, layout and dimension. `terms_type` overrides the layout's.
RowGeometry geometry_of(const TableSpec& spec, std::optional<FloatType> terms_type = {});

constexpr RowFormat row_format_of(FloatType type) {
  if (type == FloatType::float32) return RowFormat::float32;
  return type == FloatType::float16 ? RowFormat::float16 : RowFormat::bfloat16;
}

}  // namespace quantjit::ref

template <>
inline constexpr auto quantjit::kFields<quantjit::ref::RowGeometry> = [] {
  using Row = ref::RowGeometry;
  return fields(field("format", &Row::format), field("dim", &Row::dim), field("bits", &Row::bits),
                field("floats", &Row::float_type), field("values_at", &Row::values_offset),
                field("terms_at", &Row::terms_offset), field("bytes", &Row::row_bytes),
                field("stride", &Row::stride), field("float8_", &Row::float8));
}();
