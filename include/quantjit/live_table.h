// Embedding tables whose rows change while they serve lookups. See docs/live_tables.md.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include <quantjit/embedding_table.h>

namespace quantjit {

struct UpdateOptions {
  IdMapping id_mapping = IdMapping::rows;
  // `update_packed` ignores the other options.
  RangeMethod range = RangeMethod::min_max;
  Executor* executor = nullptr;
  std::optional<Isa> isa = {};
};

/// A handle to rows that any thread may update while others look them up. Every row that a lookup
/// reads is wholly old or wholly new, and a lookup never waits. Copies share the rows.
class QUANTJIT_API LiveTable {
 public:
  /// Copies the rows into memory of the library's own that asks for huge pages.
  static Result<LiveTable> create(const EmbeddingTable& table);
  /// The handle of a table that is live already, such as one loaded with `TableMemory::live`.
  static Result<LiveTable> of(const EmbeddingTable& table);

  /// Quantizes one row of `weights` for each id, and stores it. Lookups that start after the return
  /// see the new rows. If an id is repeated, its last row counts. Ids do not go through a plan's
  /// row map. Writers take turns in the order of their arrival. After an error nothing has changed.
  Status update(IndexSpan ids, ConstFloatSpan weights, const UpdateOptions& options = {}) const;
  /// The same for rows in the table's format, back to back or at the table's stride. Their scales
  /// and biases must be finite.
  Status update_packed(IndexSpan ids, std::span<const std::uint8_t> packed,
                       const UpdateOptions& options = {}) const;

  /// The same rows, for whatever takes a table. Plans made from it see every update.
  const EmbeddingTable& table() const { return table_; }
  operator const EmbeddingTable&() const { return table_; }

  // Declaring the copy operations disables moves, which would leave an empty handle behind.
  LiveTable(const LiveTable&) = default;
  LiveTable& operator=(const LiveTable&) = default;

 protected:
  explicit LiveTable(EmbeddingTable table) : table_(std::move(table)) {}

 private:
  friend class LiveRows;

  EmbeddingTable table_;
};

}  // namespace quantjit
