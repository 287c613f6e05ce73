// Checks and quantizes an update. Nothing is stored until all of it has passed.
#include <quantjit/keyed_table.h>

#include "base/checks.h"
#include "base/pages.h"
#include "ref/embedding.h"
#include "ref/floats.h"
#include "rows/keyed/keyed_rows.h"
#include "rows/live/update.h"
#include "rows/modulus.h"
#include "rows/quantize/row_quantizer.h"

namespace quantjit {
namespace {

/// No quantizer writes such a row, and it would spoil every bag that holds it.
void require_finite_terms(const RowChange& change, const ref::RowGeometry& geometry) {
  for (std::size_t i = 0; geometry.quantized() && i < change.numbers.size(); ++i) {
    const ref::Terms terms = ref::terms_of(change.row(i), geometry);
    require(std::isfinite(terms.scale) && std::isfinite(terms.bias), "packed row ", i,
            " has the scale ", terms.scale, " and the bias ", terms.bias);
  }
}

}  // namespace

std::vector<std::uint64_t> checked_row_numbers(IndexSpan ids, const TableSpec& spec, bool is_keyed,
                                               const UpdateOptions& options) {
  validate(options);
  require_enum(ids.type(), "the ids' type");
  require_valid(ids, "ids");
  require(!is_keyed || options.id_mapping == IdMapping::rows,
          "a keyed table takes its keys as they are, with no modulo");
  const Modulus modulus = Modulus::of(spec.rows, options.id_mapping);
  std::vector<std::uint64_t> numbers(ids.size());
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const std::int64_t id = ref::load_index(ids.data(), ids.type(), i);
    numbers[i] = static_cast<std::uint64_t>(id);
    if (options.id_mapping != IdMapping::rows) numbers[i] = modulus.reduce(numbers[i]);
    if (!is_keyed && numbers[i] >= spec.rows)
      fail(StatusCode::bad_index, "ids[", i, "] is ", id, ", outside [0, ", spec.rows, ")");
  }
  return numbers;
}

std::shared_ptr<const std::uint8_t> quantized_rows(ConstFloatSpan weights, std::size_t count,
                                                   const TableSpec& spec,
                                                   const UpdateOptions& options) {
  const RowQuantizer quantizer(weights, {count, spec.dim, spec.format, spec.layout},
                               {options.range, options.executor, options.isa});
  const std::shared_ptr<std::uint8_t> rows = allocate_pages(quantizer.packed_size());
  quantizer.pack_all(rows.get());
  return rows;
}

Result<LiveTable> LiveTable::create(const EmbeddingTable& table) {
  return guarded([&]() -> LiveTable {
    if (table.is_keyed()) return LiveRows::handle_of(KeyedRows::of(table)->copy());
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
    auto numbers = checked_row_numbers(ids, spec, table_.is_keyed(), options);
    const auto rows = quantized_rows(weights, ids.size(), spec, options);
    RowChange change(std::move(numbers), rows.get(), ref::geometry_of(spec).row_bytes);
    LiveRows::of(table_)->apply(change);
  });
}

Status LiveTable::update_packed(IndexSpan ids, std::span<const std::uint8_t> packed,
                                const UpdateOptions& options) const {
  return guarded([&] {
    const ref::RowGeometry geometry = ref::geometry_of(table_.spec());
    auto numbers = checked_row_numbers(ids, table_.spec(), table_.is_keyed(), options);
    const bool is_padded = packed.size() == checked_product(ids.size(), geometry.stride, "packed");
    require(is_padded || packed.size() == ids.size() * geometry.row_bytes, "packed holds ",
            packed.size(), " bytes, not ", ids.size(), " rows of ", geometry.row_bytes);
    require_valid(packed, "packed");
    require(!ByteRange(packed).overlaps(table_.packed()), "packed lies in the table itself");
    RowChange change(std::move(numbers), packed.data(),
                     is_padded ? geometry.stride : geometry.row_bytes);
    require_finite_terms(change, geometry);
    LiveRows::of(table_)->apply(change);
  });
}

}  // namespace quantjit
