#include "model/stored_table.h"

#include <numeric>

#include "rows/row_digest.h"

namespace quantjit::model {
namespace {

constexpr std::size_t kBytesInAPiece = std::size_t{2} << 20;

}  // namespace

StoredTable::Cursor::Cursor(const StoredTable& table)
    : table_(table), piece_{{}, {}, table.geometry.stride, table.geometry.row_bytes} {
  read_piece();
}

void StoredTable::Cursor::read_piece() {
  const std::size_t most = std::max<std::size_t>(kBytesInAPiece / (piece_.stride + 8), 1);
  const std::size_t count = std::min(most, table_.spec.rows - rows_read_);
  const std::size_t first = std::exchange(rows_read_, rows_read_ + count);
  std::int64_t previous = first == 0 ? 0 : static_cast<std::int64_t>(piece_.numbers.back());
  next_ = 0;
  piece_.numbers.resize(count);
  piece_.bytes.resize(count * piece_.stride);
  const Tensor& rows = *table_.tensor;
  rows.file->read(rows.bytes.subspan(first * piece_.stride, piece_.bytes.size()),
                  piece_.bytes.data());
  if (!table_.is_keyed()) return std::iota(piece_.numbers.begin(), piece_.numbers.end(), first);
  const Tensor& ids = *table_.keys;
  ids.file->read(ids.bytes.subspan(first * sizeof(previous), count * sizeof(previous)),
                 piece_.numbers.data());
  for (std::size_t i = 0; i < count; ++i) {
    const auto key = static_cast<std::int64_t>(piece_.numbers[i]);
    if (std::exchange(previous, key) >= key && first + i != 0)
      fail(StatusCode::bad_file, "the keys of ", in_quotes(table_.name), " do not rise");
  }
}

StoredTable::StoredTable(const Catalog& catalog, const ModelEntry& entry)
    : name(entry.name),
      kind(entry.kind),
      spec(catalog.table_spec(entry)),
      geometry(ref::geometry_of(spec)),
      tensor(&catalog.part(entry, "")) {
  if (!is_keyed()) return;
  keys = &catalog.part(entry, kKeysPart);
  default_row = catalog.find_part(entry, kDefaultPart);
}

void StoredTable::read_pieces(const std::function<void(const Piece&)>& visit) const {
  for (Cursor cursor(*this); !cursor.is_done(); cursor.read_piece()) visit(cursor.piece_);
}

std::vector<std::uint8_t> StoredTable::read_default() const {
  std::vector<std::uint8_t> row(default_row == nullptr ? 0 : geometry.row_bytes);
  if (default_row != nullptr) default_row->read(row.data());
  return row;
}

std::uint64_t StoredTable::digest_without_rows() const {
  return format_digest(geometry) + (is_keyed() ? default_row_digest(read_default()) : 0);
}

std::uint64_t StoredTable::digest() const {
  std::uint64_t sum = digest_without_rows();
  for (Cursor cursor(*this); !cursor.is_done(); cursor.advance())
    sum += row_digest(static_cast<std::uint64_t>(cursor.id()), cursor.row());
  return sum;
}

}  // namespace quantjit::model
