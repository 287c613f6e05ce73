#include <quantjit/compat/fbgemm.h>

#include <limits>

#include "base/checks.h"
#include "compat/fbgemm_formats.h"
#include "embedding/dequantize.h"
#include "ref/embedding.h"
#include "rows/quantize/row_quantizer.h"

namespace quantjit::fbgemm::detail {
namespace {

void store_row_of_nans(const ref::RowGeometry& geometry, std::uint8_t* row) {
  std::fill_n(row, geometry.row_bytes, 0);
  for (std::size_t term = 0; term < 2; ++term) {
    ref::store_float(row + geometry.terms_offset, geometry.float_type, term,
                     std::numeric_limits<float>::quiet_NaN());
  }
}

/// Of equal values, it keeps the first.
ref::Range first_extremes(ref::SourceRow row) {
  ref::Range range{row[0], row[0]};
  for (std::size_t i = 1; i < row.size; ++i)
    range = {std::min(range.min, row[i]), std::max(range.max, row[i])};
  return range;
}

/// Like RowQuantizer::pack, but `range_of` gives each row's minimum and maximum.
template <class RangeOf>
std::size_t pack_in_ranges(const RowQuantizer& quantizer, std::size_t row, std::size_t end,
                           std::uint8_t* packed, const RangeOf& range_of) {
  const ref::RowGeometry& geometry = quantizer.geometry();
  while (row < end && ref::quantize_row(quantizer.source(row), geometry, RangeMethod::min_max,
                                        packed + row * geometry.stride, range_of(row))) {
    ++row;
  }
  return row;
}

/// FBGEMM's `Ref` form for 8-bit rows, which rounds the product before it adds the bias.
void dequantize_unfused(const std::uint8_t* packed, const ref::RowGeometry& geometry,
                        std::size_t rows, FloatSpan out) {
  for (std::size_t row = 0; row < rows; ++row, packed += geometry.stride) {
    const ref::Terms terms = ref::terms_of(packed, geometry);
    for (std::size_t i = 0; i < geometry.dim; ++i) {
      const float code = packed[geometry.values_offset + i];
      const float value = terms.scale * code + terms.bias;
      ref::store_float(out.data(), out.type(), row * geometry.dim + i,
                       out.type() == FloatType::bfloat16 ? ref::round_ties_away(value) : value);
    }
  }
}

}  // namespace

Status quantize(const Rows& rows, const void* rowwise_min_max) {
  return guarded([&] {
    const TableSpec spec{.rows = rows.rows,
                         .dim = to_size(rows.columns, "input_columns"),
                         .format = row_format(rows.bit_rate, rows.is_n_bit)};
    if (spec.rows == 0 || spec.dim == 0) return;
    const RowQuantizer quantizer(
        {rows.input, checked_product(spec.rows, spec.dim, "the input"), rows.float_type}, spec, {});
    auto* packed = static_cast<std::uint8_t*>(rows.output);
    require(packed != nullptr, "output is null");
    const ref::SourceRow given{rowwise_min_max, rows.float_type, kRowwiseMinMaxNumCols * spec.rows};
    const auto range_of = [&](std::size_t row) {
      return rows.is_ref ? first_extremes(quantizer.source(row))
                         : ref::Range{given[2 * row], given[2 * row + 1]};
    };
    const auto pack_from = [&](std::size_t row) {
      if (rowwise_min_max == nullptr && !rows.is_ref) return quantizer.pack(row, spec.rows, packed);
      return pack_in_ranges(quantizer, row, spec.rows, packed, range_of);
    };
    const std::size_t first_refused = pack_from(0);
    for (std::size_t row = first_refused; row < spec.rows; row = pack_from(row + 1)) {
      store_row_of_nans(quantizer.geometry(), packed + row * quantizer.geometry().stride);
    }
    if (first_refused < spec.rows) unwrap(quantizer.refusal(first_refused));
  });
}

Status dequantize(const Rows& rows, bool scale_bias_last, FloatType scale_bias_type) {
  return guarded([&] {
    const std::size_t row_bytes = to_size(rows.columns, "input_columns");
    const std::size_t terms_bytes = 2 * size_of(scale_bias_type);
    require(row_bytes > terms_bytes, "input_columns is ", row_bytes,
            ", which leaves no codes beside the scale and bias");
    TableSpec spec{.rows = rows.rows,
                   .format = row_format(rows.bit_rate, rows.is_n_bit),
                   .layout = row_layout(scale_bias_last)};
    spec.dim = (row_bytes - terms_bytes) * 8 / to_size(rows.bit_rate, "bit_rate");
    checked_geometry(spec);
    const std::span packed(static_cast<const std::uint8_t*>(rows.input), spec.rows * row_bytes);
    require_valid(packed, "input");
    const ref::RowGeometry geometry = ref::geometry_of(spec, scale_bias_type);
    const FloatSpan out(rows.output, spec.rows * spec.dim, rows.float_type);
    if (!rows.is_ref) {
      const bool ties_away = rows.is_n_bit && out.type() == FloatType::bfloat16;
      return dequantize_rows(packed, geometry, spec.rows, out, {}, ties_away);
    }
    require_valid(out, "output");
    require_apart(out, packed, "the table");
    dequantize_unfused(packed.data(), geometry, spec.rows, out);
  });
}

}  // namespace quantjit::fbgemm::detail
