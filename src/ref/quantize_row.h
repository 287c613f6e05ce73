// The definition of the row-wise quantizers. With `min_max` their bytes are PyTorch's.
#pragma once

#include <cstdint>

#include "ref/floats.h"
#include "ref/row_geometry.h"

namespace quantjit::ref {

/// Keeps the 8-bit inverse scale finite for a constant row.
constexpr float kRangeEpsilon = 1e-8F;

struct Range {
  float min;
  float max;
};

/// Whether the format takes this value. A quantized row may still be refused for its range.
bool can_store(float value, const RowGeometry& geometry);

/// Ignores NaNs.
Range find_range(SourceRow row);

/// Writes `geometry.row_bytes` bytes, or returns false if the format cannot represent the row.
/// If a range is `given`, it is used in place of the row's own.
bool quantize_row(SourceRow row, const RowGeometry& geometry, RangeMethod method,
                  std::uint8_t* packed, std::optional<Range> given = {});

}  // namespace quantjit::ref
