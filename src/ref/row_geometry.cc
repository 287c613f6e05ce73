#include "ref/row_geometry.h"

namespace quantjit::ref {
namespace {

struct FormatFacts {
  unsigned bits;
  FloatType float_type;
  Float8Format float8 = {};
};

FormatFacts facts_of(RowFormat format) {
  switch (format) {
    case RowFormat::int8: return {8, FloatType::float32};
    case RowFormat::int8_inline: return {8, FloatType::bfloat16};
    case RowFormat::int4: return {4, FloatType::float16};
    case RowFormat::int2: return {2, FloatType::float16};
    case RowFormat::float16: return {16, FloatType::float16};
    case RowFormat::bfloat16: return {16, FloatType::bfloat16};
    case RowFormat::float8_e4m3: return {8, FloatType::float32, kE4M3};
    case RowFormat::float8_e5m2: return {8, FloatType::float32, kE5M2};
    case RowFormat::float32: break;
  }
  return {32, FloatType::float32};
}

}  // namespace

RowGeometry geometry_of(const TableSpec& spec, std::optional<FloatType> terms_type) {
  const FormatFacts facts = facts_of(spec.format);
  RowGeometry row{spec.format, spec.dim, facts.bits, facts.float_type};
  row.float8 = facts.float8;
  row.row_bytes = row.bytes_of(row.dim);
  if (row.quantized() && !row.has_inline_terms()) {
    const bool terms_first = spec.layout == RowLayout::tbe;
    row.float_type = terms_type.value_or(terms_first ? FloatType::float16 : row.float_type);
    row.values_offset = terms_first ? 2 * size_of(row.float_type) : 0;
    row.terms_offset = terms_first ? 0 : row.row_bytes;
    row.row_bytes += 2 * size_of(row.float_type);
  }
  row.stride = spec.row_stride == 0 ? row.row_bytes : spec.row_stride;
  return row;
}

}  // namespace quantjit::ref
