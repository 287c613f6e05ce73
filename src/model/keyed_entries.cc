#include "model/keyed_entries.h"

#include "model/stored_table.h"
#include "rows/keyed/keyed_rows.h"

namespace quantjit::model {
namespace {

using KeyedRow = std::pair<std::int64_t, const std::uint8_t*>;

/// A tensor with `width` bytes for each key, which lie at `address_of(row)`.
template <class AddressOf>
PendingTensor gathering(const std::shared_ptr<const std::vector<KeyedRow>>& rows, std::string dtype,
                        Shape shape, std::size_t width, AddressOf address_of) {
  const auto write = [=](AtomicFile& file) {
    PieceWriter pieces(file);
    for (const KeyedRow& row : *rows)
      pieces.add({static_cast<const std::uint8_t*>(address_of(row)), width});
    pieces.flush();
  };
  return {std::move(dtype), std::move(shape), rows->size() * width, write};
}

}  // namespace

Parts keyed_parts(const EmbeddingTable& table) {
  const KeyedRows& keyed = *KeyedRows::of(table);
  const auto rows = std::make_shared<const std::vector<KeyedRow>>(keyed.sorted_rows());
  const std::size_t width = keyed.geometry().row_bytes;
  Parts parts;
  parts[""] = gathering(rows, "U8", {rows->size(), width}, width,
                        [](const KeyedRow& row) -> const void* { return row.second; });
  parts[kKeysPart] = gathering(rows, "I64", {rows->size()}, sizeof(std::int64_t),
                               [](const KeyedRow& row) -> const void* { return &row.first; });
  if (const Bytes row = keyed.default_row(); !row.empty())
    parts[kDefaultPart] = owning_tensor("U8", {width}, std::vector(row.begin(), row.end()));
  return parts;
}

EmbeddingTable load_keyed_table(const Catalog& catalog, const ModelEntry& entry) {
  const StoredTable stored(catalog, entry);
  const std::vector<std::uint8_t> default_row = stored.read_default();
  EmbeddingTable table =
      KeyedRows::create(stored.spec, default_row.empty() ? nullptr : default_row.data());
  stored.read_pieces([&](const StoredTable::Piece& piece) {
    RowChange change(piece.numbers, piece.bytes.data(), stored.geometry.stride);
    KeyedRows::of(table)->apply(change);
  });
  return table;
}

}  // namespace quantjit::model
