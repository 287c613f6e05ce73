#include "ref/row_geometry.h"

#include <array>

#include "checks.h"

namespace quantjit::ref {
namespace {

struct FormatFacts {
  std::string_view name;
  unsigned bits;
  FloatType float_type;
};

const FormatFacts& facts_of(RowFormat format) {
  static constexpr std::array<FormatFacts, 6> kFacts = {{{"int8", 8, FloatType::float32},
                                                         {"int4", 4, FloatType::float16},
                                                         {"int2", 2, FloatType::float16},
                                                         {"float16", 16, FloatType::float16},
                                                         {"bfloat16", 16, FloatType::bfloat16},
                                                         {"float32", 32, FloatType::float32}}};
  return kFacts[static_cast<std::size_t>(format)];
}

}  // namespace

std::string_view format_name(RowFormat format) { return facts_of(format).name; }

RowGeometry::RowGeometry(const TableSpec& spec, std::optional<FloatType> terms_type)
    : format(spec.format),
      dim(spec.dim),
      bits(facts_of(format).bits),
      float_type(facts_of(format).float_type),
      row_bytes(bytes_of(dim)) {
  if (quantized()) {
    const bool terms_first = spec.layout == RowLayout::tbe;
    float_type = terms_type.value_or(terms_first ? FloatType::float16 : float_type);
    values_offset = terms_first ? 2 * size_of(float_type) : 0;
    terms_offset = terms_first ? 0 : row_bytes;
    row_bytes += 2 * size_of(float_type);
  }
  stride = spec.row_stride == 0 ? row_bytes : spec.row_stride;
}

std::string RowGeometry::name() const {
  return concat(format_name(format), quantized() ? concat("-", type_name(float_type)) : "",
                values_offset != 0 ? "-first" : "", "-d", dim, "-s", stride);
}

}  // namespace quantjit::ref
