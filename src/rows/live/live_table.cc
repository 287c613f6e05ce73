// Checks and quantizes an update. Nothing is stored until all of it has passed.
#include <quantjit/live_table.h>

#include "base/checks.h"
#include "base/pages.h"
#include "ref/embedding.h"
#include "ref/floats.h"
#include "rows/live/live_rows.h"
#include "rows/modulus.h"
#include "rows/quantize/row_quantizer.h"

namespace quantjit {
namespace {

std::vector<std::uint64_t> checked_row_numbers(IndexSpan ids, std::size_t rows,
                                               const UpdateOptions& options) {
  validate(options);
  require_enum(ids.type(), "the ids' type");
  require_valid(ids, "ids");
  const Modulus modulus = Modulus::of(rows);
  std::vector<std::uint64_t> numbers(ids.size());
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const std::int64_t id = ref::load_index(ids.data(), ids.type(), i);
    numbers[i] = static_cast<std::uint64_t>(id);
    if (options.id_mapping == IdMapping::modulo) numbers[i] = modulus.reduce(numbers[i]);
    if (numbers[i] >= rows)
      fail(StatusCode::bad_index, "ids[", i, "] is ", id, ", outside [0, ", rows, ")");
  }
  return numbers;
}

/// No quantizer writes such a row, and it would spoil every bag that holds it.
void require_finite_terms(const RowChange& change, const ref::RowGeometry& geometry) {
  for (std::size_t i = 0; geometry.quantized() && i < change.numbers.size(); ++i) {
    const ref::Terms terms = ref::terms_of(change.row(i), geometry);
    require(std::isfinite(terms.scale) && std::isfinite(terms.bias), "packed row ", i,
            " has the scale ", terms.scale, " and the bias ", terms.bias);
  }
}

void store_change(const EmbeddingTable& table, RowChange& change) {
  const auto held = LiveRows::hold(table);
  const auto whole = LiveRows::of(table)->keep_from_forking();
  LiveRows::of(table)->store(change);
}

}  // namespace

Result<LiveTable> LiveTable::create(const EmbeddingTable& table) {
  return guarded([&] {
    if (!table.device().is_cpu())
      fail(StatusCode::unsupported, "live tables stay on the CPU, and this table is on a GPU");
    return LiveRows::copy_of(table);
  });
}

Result<LiveTable> LiveTable::of(const EmbeddingTable& table) {
  return guarded([&] { return LiveRows::handle_of(table); });
}

Status LiveTable::update(IndexSpan ids, ConstFloatSpan weights,
                         const UpdateOptions& options) const {
  return guarded([&] {
    const TableSpec& spec = table_.spec();
    std::vector<std::uint64_t> numbers = checked_row_numbers(ids, spec.rows, options);
    const RowQuantizer quantizer(weights, {ids.size(), spec.dim, spec.format, spec.layout},
                                 {options.range, options.executor, options.isa});
    const std::shared_ptr<std::uint8_t> rows = allocate_pages(quantizer.packed_size());
    quantizer.pack_all(rows.get());
    RowChange change(std::move(numbers), rows.get(), quantizer.geometry().stride);
    store_change(table_, change);
  });
}

Status LiveTable::update_packed(IndexSpan ids, std::span<const std::uint8_t> packed,
                                const UpdateOptions& options) const {
  return guarded([&] {
    const ref::RowGeometry geometry = ref::geometry_of(table_.spec());
    std::vector<std::uint64_t> numbers = checked_row_numbers(ids, table_.spec().rows, options);
    const bool is_padded = packed.size() == checked_product(ids.size(), geometry.stride, "packed");
    require(is_padded || packed.size() == ids.size() * geometry.row_bytes, "packed holds ",
            packed.size(), " bytes, not ", ids.size(), " rows of ", geometry.row_bytes);
    require_valid(packed, "packed");
    require(!ByteRange(packed).overlaps(table_.packed()), "packed lies in the table itself");
    RowChange change(std::move(numbers), packed.data(),
                     is_padded ? geometry.stride : geometry.row_bytes);
    require_finite_terms(change, geometry);
    store_change(table_, change);
  });
}

}  // namespace quantjit
