// The memory of a live table, and the protocol that keeps its readers and its writer apart.
//
// No byte is ever written while a reader may read it. To replace some rows, the writer
//
//     1. publishes an overlay that redirects those rows to the new ones, which lie elsewhere;
//     2. waits for the readers that started before, and so may not have the overlay;
//     3. copies the new rows into the table, where nobody now looks for them;
//     4. withdraws the overlay, and waits for the readers that still have it.
//
// docs/reference/live_protocol.md shows why that is right on weakly ordered memory too.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include <quantjit/live_table.h>

#include "ref/row_geometry.h"
#include "rows/live/overlay_builder.h"
#include "threads/reader_count.h"

namespace quantjit {

/// Checked rows for a live table, with the memory that storing them takes. So once a table has
/// room for a change, nothing can fail. The rows are used in place.
struct RowChange {
  /// The last `erased` numbers are keys to erase, and have no rows.
  RowChange(std::vector<std::uint64_t> row_numbers, const std::uint8_t* first_row,
            std::size_t row_stride, std::size_t erased = 0);

  /// Null for a key to erase.
  const std::uint8_t* row(std::size_t i) const { return i < stored ? rows + i * stride : nullptr; }

  std::vector<std::uint64_t> numbers;  ///< Of rows, or in a keyed table the keys.
  std::size_t stored;
  const std::uint8_t* rows;
  std::size_t stride;
  std::shared_ptr<const std::uint8_t> default_row;  ///< If it is set, it replaces a keyed table's.
  /// A large change is stored in rounds. One overlay is filled while readers use the other.
  std::array<OverlayBuilder, 2> overlays;
};

class LiveRows {
 public:
  /// Null for a fixed table.
  static LiveRows* of(const EmbeddingTable& table);
  /// Fails for a fixed table.
  static LiveTable handle_of(const EmbeddingTable& table);
  /// Keeps updates out of the table for as long as the result lives. A fixed one needs nothing.
  static std::unique_lock<TicketLock> hold(const EmbeddingTable& table);
  /// A new live table with a copy of the rows.
  static LiveTable copy_of(const EmbeddingTable& table);
  /// A live table in the same memory, which must be writable and which nothing else may use.
  static LiveTable taking_over(const EmbeddingTable& table);

  LiveRows(std::shared_ptr<std::uint8_t> memory, const TableSpec& spec);
  virtual ~LiveRows();
  LiveRows(const LiveRows&) = delete;
  LiveRows& operator=(const LiveRows&) = delete;

  /// While this lives, the rows do not change as seen through `overlay()`, which may be null.
  class Reader {
   public:
    explicit Reader(LiveRows& rows) : entry_(rows.readers_), overlay_(rows.overlay_) {}
    const ref::Overlay* overlay() const { return overlay_; }

   private:
    ReaderCount::Entry entry_;  // This must come first.
    const ref::Overlay* overlay_;
  };

  // The caller of these six must `hold` the table. To lock several, take them in the order of
  // their LiveRows' addresses, as a fork does.

  /// Must live while `make_room` and `store` run. A fork waits for this lock only, and not for a
  /// long `hold`.
  std::unique_lock<TicketLock> keep_from_forking() { return std::unique_lock(storing_); }
  virtual void make_room(const RowChange& /*change*/) {}
  virtual void store(RowChange& change) noexcept;
  /// See row_digest.h. The first call reads the whole table.
  std::uint64_t digest();
  /// What the digest would be after a change that names no row twice.
  virtual std::uint64_t digest_after(const RowChange& change);
  /// Null if there is no such row.
  virtual const std::uint8_t* find(std::uint64_t number) const { return row(number); }

  /// Holds the table, and does all that a change takes.
  void apply(RowChange& change);
  const ref::RowGeometry& geometry() const { return row_; }

 protected:
  std::unique_lock<TicketLock> hold_self() { return std::unique_lock(writers_); }
  /// A table that stands for these rows.
  static EmbeddingTable keyed_table(std::shared_ptr<LiveRows> rows, const TableSpec& spec);

  virtual void write_rows(const RowChange& change, std::size_t begin, std::size_t end);
  virtual std::uint64_t sum_digests() const;
  /// Keeps the digest up to date, if it is known. Either row may be null.
  void note_change(std::uint64_t number, const std::uint8_t* old_row, const std::uint8_t* new_row) {
    if (digest_) *digest_ += digest_of(number, new_row) - digest_of(number, old_row);
  }
  void add_to_digest(std::uint64_t growth) {
    if (digest_) *digest_ += growth;
  }
  std::uint64_t digest_of(std::uint64_t number, const std::uint8_t* values) const;
  void wait_for_earlier_readers() { readers_.wait_for_earlier_readers(); }

 private:
  friend class LiveRegistry;

  std::uint8_t* row(std::uint64_t number) const { return memory_.get() + number * row_.stride; }
  void publish(const ref::Overlay* overlay);

  ReaderCount readers_;
  std::atomic<const ref::Overlay*> overlay_ = nullptr;
  ref::RowGeometry row_;
  std::size_t row_count_;
  std::shared_ptr<std::uint8_t> memory_;
  // Readers load `overlay_` in every call, so what the writer often changes is on another line.
  alignas(64) TicketLock writers_;
  TicketLock storing_;
  std::optional<std::uint64_t> digest_;
};

}  // namespace quantjit
