#include "ref/quantize_row.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "ref/inline_rows.h"

namespace quantjit::ref {
namespace {

/// How values map to codes, and back.
struct Grid {
  float scale;
  float bias;
  float inverse_scale;
  float largest_code;

  float code(float value) const {
    const float steps = (value - bias) * inverse_scale;
    return std::nearbyint(steps > 0 ? std::min(steps, largest_code) : 0);
  }

  bool fits(FloatType type) const {
    return std::isfinite(round_to(type, scale)) && std::isfinite(round_to(type, bias));
  }
};

Grid float16_grid(float scale, float bias, float largest_code) {
  scale = round_to(FloatType::float16, scale);
  if (scale == 0) scale = 1;
  return {scale, round_to(FloatType::float16, bias), 1 / scale, largest_code};
}

Grid spanning_grid(Range range, const RowGeometry& geometry) {
  const float levels = geometry.largest_code();
  if (geometry.bits == 8) {
    const float width = range.max - range.min;
    return {width / levels, range.min, levels / (width + kRangeEpsilon), levels};
  }
  const float bias = round_to(FloatType::float16, range.min);
  return float16_grid((range.max - bias) / levels, bias, levels);
}

struct Trial {
  double squared_error;
  Grid refit;  ///< The least-squares line through the values, for the codes that they got.
};

Trial try_grid(SourceRow row, const Grid& grid) {
  double error = 0;
  double codes = 0;
  double code_squares = 0;
  double values = 0;
  double products = 0;
  for (std::size_t i = 0; i < row.size; ++i) {
    const double value = row[i];
    const double code = grid.code(row[i]);
    const double residue = value - (grid.scale * code + grid.bias);
    error += residue * residue;
    codes += code;
    code_squares += code * code;
    values += value;
    products += code * value;
  }
  const auto count = static_cast<double>(row.size);
  const double spread = count * code_squares - codes * codes;
  if (spread == 0) return {error, grid};
  const double scale = (count * products - codes * values) / spread;
  return {error,
          float16_grid(static_cast<float>(scale),
                       static_cast<float>((values - scale * codes) / count), grid.largest_code)};
}

// The error has many local minima, so this starts from several ranges, each shrunk towards the
// mean, and alternates between choosing codes and fitting the grid to them. The first trial is the
// whole range, so the result is never worse than that.
Grid least_error_grid(SourceRow row, Range range, const RowGeometry& geometry) {
  double sum = 0;
  for (std::size_t i = 0; i < row.size; ++i) sum += row[i];
  const auto mean = static_cast<float>(sum / static_cast<double>(row.size));

  Grid best = spanning_grid(range, geometry);
  double least = std::numeric_limits<double>::infinity();
  for (const float shrink : {0.0F, 0.1F, 0.2F, 0.3F, 0.4F, 0.55F, 0.7F}) {
    Grid grid = spanning_grid(
        {range.min + shrink * (mean - range.min), range.max + shrink * (mean - range.max)},
        geometry);
    for (int step = 0; step < 5 && grid.fits(FloatType::float16); ++step) {
      const Trial trial = try_grid(row, grid);
      if (trial.squared_error < least) {
        least = trial.squared_error;
        best = grid;
      }
      grid = trial.refit;
    }
  }
  return best;
}

bool convert_row(SourceRow row, const RowGeometry& geometry, std::uint8_t* packed) {
  for (std::size_t i = 0; i < row.size; ++i) {
    if (!can_store(row[i], geometry)) return false;
    if (geometry.is_float8()) {
      packed[i] = *to_float8(row[i], geometry.float8);
    } else {
      store_float(packed, geometry.float_type, i, row[i]);
    }
  }
  return true;
}

}  // namespace

bool can_store(float value, const RowGeometry& geometry) {
  if (geometry.quantized()) return std::isfinite(value);
  if (geometry.is_float8()) return to_float8(value, geometry.float8).has_value();
  return !std::isfinite(value) || std::isfinite(round_to(geometry.float_type, value));
}

// The order matters only for a row that holds both +0 and -0, where it decides the sign of the
// stored bias. To give PyTorch's bytes it follows PyTorch on x86. Eight lanes each keep the last of
// equal values; then the lanes and the leftover values are merged, keeping the first.
Range find_range(SourceRow row) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  Range range{kInfinity, -kInfinity};
  std::array<Range, 8> lanes{};
  lanes.fill(range);
  const std::size_t whole = row.size - row.size % lanes.size();
  for (std::size_t i = 0; i < whole; ++i) {
    Range& lane = lanes[i % lanes.size()];
    const float value = row[i];
    lane = {value <= lane.min ? value : lane.min, value >= lane.max ? value : lane.max};
  }
  const auto merge = [&range](Range other) {
    range = {std::min(range.min, other.min), std::max(range.max, other.max)};
  };
  for (const Range lane : lanes) merge(lane);
  for (std::size_t i = whole; i < row.size; ++i) merge({row[i], row[i]});
  return range;
}

bool quantize_row(SourceRow row, const RowGeometry& geometry, RangeMethod method,
                  std::uint8_t* packed, std::optional<Range> given) {
  if (!geometry.quantized()) return convert_row(row, geometry, packed);
  for (std::size_t i = 0; i < row.size; ++i) {
    if (!std::isfinite(row[i])) return false;
  }
  const Range range = given ? *given : find_range(row);
  if (geometry.has_inline_terms()) return quantize_inline_row(row, range.min, range.max, packed);
  Grid grid = spanning_grid(range, geometry);
  if (!grid.fits(geometry.float_type)) return false;
  if (method == RangeMethod::min_error) grid = least_error_grid(row, range, geometry);

  store_float(packed + geometry.terms_offset, geometry.float_type, 0, grid.scale);
  store_float(packed + geometry.terms_offset, geometry.float_type, 1, grid.bias);
  std::uint8_t* codes = packed + geometry.values_offset;
  std::fill_n(codes, geometry.bytes_of(row.size), 0);
  for (std::size_t i = 0, bit = 0; i < row.size; ++i, bit += geometry.bits) {
    codes[bit / 8] |=
        static_cast<std::uint8_t>(static_cast<unsigned>(grid.code(row[i])) << bit % 8);
  }
  return true;
}

}  // namespace quantjit::ref
