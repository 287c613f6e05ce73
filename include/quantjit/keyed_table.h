// Live tables that map any 64-bit key to a row, and grow. See docs/keyed_tables.md.
#pragma once

#include <vector>

#include <quantjit/live_table.h>

namespace quantjit {

/// All that a keyed table holds at one moment.
struct KeyedContents {
  std::vector<std::int64_t> keys;
  EmbeddingTable rows;  ///< One for each key.
  /// A table of one row, in the same format. An unknown key reads it, or else is a bad index.
  std::optional<EmbeddingTable> default_row = {};
};

/// A live table whose ids are keys, so `update` inserts the keys that it lacks. It keeps every
/// promise of a live table, also while it grows. Pass it to bags, searches and model files like any
/// table. Its rows have no numbers, so `table().spec().rows` is 0, and plans take no modulo or row
/// map.
class QUANTJIT_API KeyedTable : public LiveTable {
 public:
  /// Copies the rows. If a key is repeated, its last row counts.
  static Result<KeyedTable> create(const KeyedContents& contents);
  /// `spec.rows` is the number of keys. `default_row` has `spec.dim` values, or none.
  static Result<KeyedTable> quantize(IndexSpan keys, ConstFloatSpan weights, const TableSpec& spec,
                                     ConstFloatSpan default_row = {},
                                     const QuantizeOptions& options = {});
  /// The handle of a table that is keyed already, such as that of a loaded plan.
  static Result<KeyedTable> of(const EmbeddingTable& table);

  /// Ignores keys that the table lacks. Later inserts reuse the memory.
  Status erase(IndexSpan keys) const;

  /// The number of keys.
  std::size_t size() const;
  bool contains(std::int64_t key) const;
  /// A copy of the table as it is between two updates, sorted by key.
  Result<KeyedContents> contents() const;

 private:
  explicit KeyedTable(const EmbeddingTable& table) : LiveTable(table) {}
};

}  // namespace quantjit
