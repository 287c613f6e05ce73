#include <quantjit/keyed_table.h>

#include <cstring>

#include "base/checks.h"
#include "base/pages.h"
#include "rows/keyed/keyed_rows.h"
#include "rows/live/update.h"
#include "rows/table_spec.h"
#include "rows/whole_table_pass.h"

namespace quantjit {
namespace {

EmbeddingTable fixed_on_cpu(const EmbeddingTable& table) {
  return unwrap(table.is_live() ? table.clone() : table.to({}));
}

EmbeddingTable keyed_from(IndexSpan keys, const EmbeddingTable& rows,
                          const std::uint8_t* default_row) {
  const TableSpec& spec = rows.spec();
  require(keys.size() == spec.rows, "there are ", keys.size(), " keys for ", spec.rows, " rows");
  RowChange change(checked_row_numbers(keys, spec, true), rows.packed().data(), spec.row_stride);
  EmbeddingTable keyed = KeyedRows::create(spec, default_row);
  const WholeTablePass pass(rows);
  KeyedRows::of(keyed)->apply(change);
  return keyed;
}

/// `row_at(i)` gives the address of row i.
template <class RowAt>
EmbeddingTable gathered(TableSpec spec, std::size_t count, const RowAt& row_at) {
  spec.rows = count;
  const std::shared_ptr<std::uint8_t> memory = allocate_pages(count * spec.row_stride);
  for (std::size_t i = 0; i < count; ++i)
    std::memcpy(memory.get() + i * spec.row_stride, row_at(i), spec.row_stride);
  return unwrap(EmbeddingTable::from_packed({memory.get(), count * spec.row_stride}, spec, memory));
}

}  // namespace

Result<KeyedTable> KeyedTable::create(const KeyedContents& contents) {
  return guarded([&] {
    const EmbeddingTable rows = fixed_on_cpu(contents.rows);
    if (!contents.default_row) return KeyedTable(keyed_from(contents.keys, rows, nullptr));
    const EmbeddingTable other = fixed_on_cpu(*contents.default_row);
    const auto form_of = [](const TableSpec& spec) {
      return std::tuple(spec.dim, spec.format, ref::geometry_of(spec).values_offset);
    };
    require(other.spec().rows == 1 && form_of(other.spec()) == form_of(rows.spec()),
            "the default must be one row, with the dim, the format and the layout of the others");
    return KeyedTable(keyed_from(contents.keys, rows, other.packed().data()));
  });
}

Result<KeyedTable> KeyedTable::quantize(IndexSpan keys, ConstFloatSpan weights,
                                        const TableSpec& spec, ConstFloatSpan default_row,
                                        const QuantizeOptions& options) {
  return guarded([&] {
    const EmbeddingTable rows = unwrap(EmbeddingTable::quantize(weights, spec, options));
    if (default_row.empty()) return KeyedTable(keyed_from(keys, rows, nullptr));
    require_exact_size(default_row, spec.dim, "the default row");
    const auto packed =
        quantized_rows(default_row, 1, spec, {.range = options.range, .isa = options.isa});
    return KeyedTable(keyed_from(keys, rows, packed.get()));
  });
}

Result<KeyedTable> KeyedTable::of(const EmbeddingTable& table) {
  return guarded([&] {
    require(table.is_keyed(), "the table is not keyed");
    return KeyedTable(table);
  });
}

Status KeyedTable::erase(IndexSpan keys) const {
  return guarded([&] {
    RowChange change(checked_row_numbers(keys, table().spec(), true), nullptr, 0, keys.size());
    KeyedRows::of(table())->apply(change);
  });
}

std::size_t KeyedTable::size() const { return KeyedRows::of(table())->size(); }

bool KeyedTable::contains(std::int64_t key) const {
  return KeyedRows::View(*KeyedRows::of(table())).find(key) != nullptr;
}

Result<KeyedContents> KeyedTable::contents() const {
  return guarded([&] {
    const KeyedRows& rows = *KeyedRows::of(table());
    const auto held = LiveRows::hold(table());
    const auto sorted = rows.sorted_rows();
    KeyedContents contents{
        std::vector<std::int64_t>(sorted.size()),
        gathered(table().spec(), sorted.size(), [&](std::size_t i) { return sorted[i].second; })};
    for (std::size_t i = 0; i < sorted.size(); ++i) contents.keys[i] = sorted[i].first;
    if (!rows.default_row().empty()) {
      contents.default_row =
          gathered(table().spec(), 1, [&](std::size_t) { return rows.default_row().data(); });
    }
    return contents;
  });
}

}  // namespace quantjit
