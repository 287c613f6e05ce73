#include "table_stream.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cmath>

#include "base/error.h"
#include "embedding/row_quantizer.h"

namespace quantjit::tool {
namespace {

constexpr std::size_t kChunkValues = std::size_t{1} << 21;

/// The pages stay in the page cache; this only keeps them from counting as this process's.
void release(model::Bytes mapped) {
  const std::size_t before =
      reinterpret_cast<std::uintptr_t>(mapped.data()) % static_cast<std::size_t>(getpagesize());
  madvise(const_cast<std::uint8_t*>(mapped.data() - before), before + mapped.size(), MADV_DONTNEED);
}

std::vector<float> values_of(model::Bytes packed, const TableSpec& spec) {
  std::vector<float> values(spec.rows * spec.dim);
  unwrap(unwrap(EmbeddingTable::from_packed(packed, spec)).dequantize(values, {&default_pool()}));
  return values;
}

}  // namespace

QuantizationError stream_table(const model::Tensor& source, const TableSpec& spec,
                               RangeMethod range, model::AtomicFile& file,
                               const OnProgress& on_progress) {
  const FloatType type = *source.float_type();
  const std::size_t row_bytes = spec.dim * size_of(type);
  double error_squares = 0;
  double squares = 0;
  double largest = 0;
  TableSpec chunk = spec;
  for (std::size_t first = 0; first < spec.rows; first += chunk.rows) {
    chunk.rows = std::min(spec.rows - first, kChunkValues / spec.dim);
    const model::Bytes bytes = source.bytes.subspan(first * row_bytes, chunk.rows * row_bytes);
    const RowQuantizer quantizer({bytes.data(), chunk.rows * spec.dim, type}, chunk,
                                 {range, &default_pool()}, first);
    std::vector<std::uint8_t> packed(quantizer.packed_size());
    quantizer.pack_all(packed.data());
    file.write(packed);

    const std::vector<float> before =
        values_of(bytes, {chunk.rows, spec.dim, ref::row_format_of(type)});
    const std::vector<float> after = values_of(packed, chunk);
    for (std::size_t i = 0; i < before.size(); ++i) {
      const double value = before[i];
      if (!std::isfinite(value)) continue;  // Only the float formats take it, and they keep it.
      error_squares += (after[i] - value) * (after[i] - value);
      squares += value * value;
      largest = std::max(largest, std::abs(after[i] - value));
    }
    release(bytes);
    on_progress(bytes.size());
  }
  return {squares == 0 ? 0 : std::sqrt(error_squares / squares), largest};
}

void stream_copy(const model::Tensor& source, model::AtomicFile& file,
                 const OnProgress& on_progress) {
  for (model::Bytes rest = source.bytes; !rest.empty();) {
    const model::Bytes chunk = rest.first(std::min(rest.size(), 4 * kChunkValues));
    file.write(chunk);
    release(chunk);
    on_progress(chunk.size());
    rest = rest.subspan(chunk.size());
  }
}

}  // namespace quantjit::tool
