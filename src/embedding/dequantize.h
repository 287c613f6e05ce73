#pragma once

#include <span>

#include "ref/row_geometry.h"

namespace quantjit {

/// `packed` holds `rows` rows of this geometry. Checks `out` and the options.
void dequantize_rows(std::span<const std::uint8_t> packed, const ref::RowGeometry& geometry,
                     std::size_t rows, FloatSpan out, const DequantizeOptions& options,
                     bool has_fbgemm_bfloat16 = false);

}  // namespace quantjit
