// The rows of a table in a model file, read a few megabytes at a time.
#pragma once

#include <functional>

#include "model/catalog.h"
#include "ref/row_geometry.h"

namespace quantjit::model {

/// A table, a keyed table, or a plain float matrix, which may be loaded as a table.
struct StoredTable {
  struct Piece {
    Bytes row(std::size_t i) const { return Bytes(bytes).subspan(i * stride, width); }

    std::vector<std::uint64_t> numbers;  ///< Of the rows, or in a keyed table their keys.
    std::vector<std::uint8_t> bytes;
    std::size_t stride;
    std::size_t width;
  };

  /// Visits the rows in their order. It reads copies, so a file that is overwritten meanwhile is
  /// only an error. So are keys that do not rise.
  class Cursor {
   public:
    explicit Cursor(const StoredTable& table);

    bool is_done() const { return piece_.numbers.empty(); }
    /// Its row's number or its key. These rise.
    std::int64_t id() const { return static_cast<std::int64_t>(piece_.numbers[next_]); }
    Bytes row() const { return piece_.row(next_); }
    /// With the padding that follows it.
    Bytes padded_row() const { return {row().data(), piece_.stride}; }
    void advance() {
      if (++next_ == piece_.numbers.size()) read_piece();
    }

   private:
    friend struct StoredTable;
    void read_piece();

    const StoredTable& table_;
    Piece piece_;
    std::size_t next_ = 0;
    std::size_t rows_read_ = 0;
  };

  StoredTable(const Catalog& catalog, const ModelEntry& entry);

  bool is_keyed() const { return kind == EntryKind::keyed_table; }
  void read_pieces(const std::function<void(const Piece&)>& visit) const;
  /// Empty if there is none.
  std::vector<std::uint8_t> read_default() const;
  /// The part of the digest that is not that of a numbered or keyed row; see rows/row_digest.h.
  std::uint64_t digest_without_rows() const;
  std::uint64_t digest() const;

  std::string name;
  EntryKind kind;
  TableSpec spec;  ///< In a keyed table, `rows` is the number of keys.
  ref::RowGeometry geometry;
  const Tensor* tensor;
  const Tensor* keys = nullptr;
  const Tensor* default_row = nullptr;
};

}  // namespace quantjit::model
