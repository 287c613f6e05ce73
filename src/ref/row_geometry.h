// Where the parts of a table row lie.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include <quantjit/embedding_table.h>

namespace quantjit::ref {

struct RowGeometry {
  /// `spec` has a valid format, layout and dimension. `terms_type` overrides the layout's.
  explicit RowGeometry(const TableSpec& spec, std::optional<FloatType> terms_type = {});

  bool quantized() const { return bits <= 8; }
  /// The bytes that hold the first `count` values.
  std::size_t bytes_of(std::size_t count) const { return (count * bits + 7) / 8; }
  float largest_code() const { return static_cast<float>((1U << bits) - 1); }
  /// Tells any two geometries apart, as in "int8-float32-d64-s72".
  std::string name() const;

  RowFormat format;
  std::size_t dim;
  unsigned bits;
  /// Of the scale and bias in a quantized row, and of the values in any other.
  FloatType float_type;
  std::size_t values_offset = 0;
  std::size_t terms_offset = 0;  ///< Of the scale; the bias follows it.
  std::size_t row_bytes;
  std::size_t stride;
};

constexpr RowFormat row_format_of(FloatType type) {
  if (type == FloatType::float32) return RowFormat::float32;
  return type == FloatType::float16 ? RowFormat::float16 : RowFormat::bfloat16;
}

std::string_view format_name(RowFormat format);

}  // namespace quantjit::ref
