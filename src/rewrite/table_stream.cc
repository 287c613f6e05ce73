#include "rewrite/table_stream.h"

#include <cmath>

#include "base/error.h"
#include "base/pages.h"
#include "model/elements.h"
#include "rows/quantize/row_quantizer.h"

namespace quantjit::rewrite {
namespace {

constexpr std::size_t kChunkValues = std::size_t{1} << 21;

std::vector<float> values_of(model::Bytes packed, const TableSpec& spec) {
  std::vector<float> values(spec.rows * spec.dim);
  unwrap(unwrap(EmbeddingTable::from_packed(packed, spec)).dequantize(values, {&default_pool()}));
  return values;
}

/// The table's kernels widen the types that they know faster than scalar code would.
std::vector<float> floats_in(const model::Tensor& rows, const TableSpec& spec) {
  const std::optional<FloatType> type = rows.float_type();
  if (!type) return read_floats(rows, "a row");
  return values_of(rows.bytes, {spec.rows, spec.dim, ref::row_format_of(*type)});
}

/// Calls `visit(values, their spec, their first row)` for a few megabytes at a time.
template <class Visit>
void for_each_chunk(const model::Tensor& source, const TableSpec& spec, const Visit& visit) {
  const std::size_t row_bytes = spec.dim * model::bits_of(source.dtype) / 8;
  TableSpec chunk = spec;
  for (std::size_t first = 0; first < spec.rows; first += chunk.rows) {
    chunk.rows = std::min(spec.rows - first, kChunkValues / spec.dim);
    const model::Bytes bytes = source.bytes.subspan(first * row_bytes, chunk.rows * row_bytes);
    visit(floats_in({source.dtype, {}, bytes, {}}, chunk), chunk, first);
    release_mapped(bytes);
  }
}

}  // namespace

void QuantizationError::add(std::span<const float> before, std::span<const float> after) {
  const std::size_t columns = column_squares_.size();
  spreads_.add(before);
  rows_ += before.size() / columns;
  for (std::size_t i = 0, column = 0; i < before.size();
       ++i, column = column + 1 == columns ? 0 : column + 1) {
    const double value = before[i];
    if (!std::isfinite(value)) continue;  // Only the float formats take it, and they keep it.
    error_squares_ += (after[i] - value) * (after[i] - value);
    column_squares_[column] += (after[i] - value) * (after[i] - value);
    squares_ += value * value;
    largest_ = std::max(largest_, std::abs(after[i] - value));
  }
}

double QuantizationError::relative() const {
  return squares_ == 0 ? 0 : std::sqrt(error_squares_ / squares_);
}

std::pair<std::size_t, double> QuantizationError::worst_column() const {
  std::pair<std::size_t, double> worst{};
  for (std::size_t column = 0; column < column_squares_.size(); ++column) {
    const double error = std::sqrt(column_squares_[column] / static_cast<double>(rows_));
    const double spread = spreads_.spread(column);
    if (spread > 0 && error / spread > worst.second) worst = {column, error / spread};
  }
  return worst;
}

QuantizationError stream_table(const model::Tensor& source, const TableSpec& spec,
                               RangeMethod range, model::AtomicFile& file,
                               const OnProgress& on_progress) {
  QuantizationError error(spec.rows, spec.dim);
  for_each_chunk(source, spec,
                 [&](const std::vector<float>& before, const TableSpec& chunk, std::size_t first) {
                   const RowQuantizer quantizer(before, chunk, {range, &default_pool()}, first);
                   std::vector<std::uint8_t> packed(quantizer.packed_size());
                   quantizer.pack_all(packed.data());
                   file.write(packed);
                   error.add(before, values_of(packed, chunk));
                   on_progress(before.size() * model::bits_of(source.dtype) / 8);
                 });
  return error;
}

bool int8_swamps_a_column(const model::Tensor& source, const TableSpec& spec) {
  ColumnSpreads spreads(spec.rows, spec.dim);
  for_each_chunk(source, spec,
                 [&](const std::vector<float>& values, const auto&...) { spreads.add(values); });
  return spreads.int8_swamps_a_column();
}

void stream_copy(const model::Tensor& source, model::AtomicFile& file,
                 const OnProgress& on_progress) {
  for (model::Bytes rest = source.bytes; !rest.empty();) {
    const model::Bytes chunk = rest.first(std::min(rest.size(), 4 * kChunkValues));
    file.write(chunk);
    release_mapped(chunk);
    on_progress(chunk.size());
    rest = rest.subspan(chunk.size());
  }
}

}  // namespace quantjit::rewrite
