#include <quantjit/compat/fbgemm.h>

#include <limits>

#include "base/checks.h"
#include "compat/fbgemm_formats.h"
#include "embedding/dequantize.h"
#include "embedding/row_quantizer.h"
#include "embedding/table_spec.h"

namespace quantjit::fbgemm::detail {
namespace {

void store_row_of_nans(const ref::RowGeometry& geometry, std::uint8_t* row) {
  std::fill_n(row, geometry.row_bytes, 0);
  for (std::size_t term = 0; term < 2; ++term) {
    ref::store_float(row + geometry.terms_offset, geometry.float_type, term,
                     std::numeric_limits<float>::quiet_NaN());
  }
}

/// Like RowQuantizer::pack, with a given minimum and maximum for each row.
std::size_t pack_in_ranges(const RowQuantizer& quantizer, ref::SourceRow ranges, std::size_t row,
                           std::uint8_t* packed) {
  const ref::RowGeometry& geometry = quantizer.geometry();
  while (2 * row < ranges.size &&
         ref::quantize_row(quantizer.source(row), geometry, RangeMethod::min_max,
                           packed + row * geometry.stride,
                           ref::Range{ranges[2 * row], ranges[2 * row + 1]})) {
    ++row;
  }
  return row;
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
    const auto pack_from = [&](std::size_t row) {
      if (rowwise_min_max == nullptr) return quantizer.pack(row, spec.rows, packed);
      return pack_in_ranges(quantizer, {rowwise_min_max, rows.float_type, 2 * spec.rows}, row,
                            packed);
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
    dequantize_rows(packed, ref::geometry_of(spec, scale_bias_type), spec.rows,
                    {rows.output, spec.rows * spec.dim, rows.float_type}, {});
  });
}

}  // namespace quantjit::fbgemm::detail
