// A keyed table. It follows the protocol in live_rows.h, with an overlay that is searched by key
// and that also tells which keys are being erased. So a reader's answer for a key never changes,
// though the writer edits the index meanwhile. Three things are added:
//
//     - The slot of an erased key is reused only after all readers that may have seen it have left.
//     - A full index is replaced by a larger one, and freed after the readers that have it.
//     - A search lists slots before it becomes a reader, and `erasures` tells if it must look
//     again.
#pragma once

#include "rows/keyed/key_index.h"
#include "rows/keyed/row_slots.h"
#include "rows/live/live_rows.h"

namespace quantjit {

class KeyedRows final : public LiveRows {
 public:
  /// Null for any other table.
  static KeyedRows* of(const EmbeddingTable& table) {
    return table.is_keyed() ? static_cast<KeyedRows*>(LiveRows::of(table)) : nullptr;
  }
  /// A table without keys, and with room for `spec.rows` of them. `default_row` may be null.
  static EmbeddingTable create(const TableSpec& spec, const std::uint8_t* default_row);

  KeyedRows(const TableSpec& spec, const std::uint8_t* default_row);

  /// While this lives, no row that it has given changes.
  class View {
   public:
    explicit View(KeyedRows& rows)
        : reader_(rows), slots_(rows.slots_), index_(*rows.index_), default_(rows.default_) {}

    const KeyIndex& index() const { return index_; }
    const RowSlots& slots() const { return slots_; }
    const ref::Overlay* overlay() const { return reader_.overlay(); }
    /// Null if there is none.
    const std::uint8_t* default_row() const { return default_; }

    bool is_redirected(std::int64_t key) const { return entry_of(key) != 0; }
    /// Null if the key is unknown.
    const std::uint8_t* find(std::int64_t key) const {
      if (const std::size_t entry = entry_of(key)) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): these offsets count from address 0
        return reinterpret_cast<const std::uint8_t*>(overlay()->entries[entry].offset);
      }
      return find_in_slots(key);
    }
    /// The same without the overlay. The writer may be storing this row if it `is_redirected`.
    const std::uint8_t* find_in_slots(std::int64_t key) const {
      const std::uint32_t slot = slot_in(index_, slots_, key);
      return slot == kNoSlot ? nullptr : slots_.row(slot);
    }

   private:
    std::size_t entry_of(std::int64_t key) const {
      return overlay() == nullptr ? 0 : overlay()->find(static_cast<std::uint64_t>(key));
    }

    Reader reader_;  // This must come first.
    const RowSlots& slots_;
    const KeyIndex& index_;
    const std::uint8_t* default_;
  };

  std::size_t size() const { return size_.load(std::memory_order_relaxed); }
  const RowSlots& slots() const { return slots_; }
  /// It rises after slots have been released, and before they are reused.
  std::uint64_t erasures() const { return erasures_; }
  EmbeddingTable copy();

  // The caller of the rest must `hold` the table.

  void make_room(const RowChange& change) override;
  void store(RowChange& change) noexcept override;
  std::uint64_t digest_after(const RowChange& change) override;
  const std::uint8_t* find(std::uint64_t key) const override;

  /// Each key with its row, in the order of the keys.
  std::vector<std::pair<std::int64_t, const std::uint8_t*>> sorted_rows() const;
  /// Empty if there is none.
  std::span<const std::uint8_t> default_row() const { return default_bytes(default_); }
  std::vector<std::span<const std::uint8_t>> memory() const;

 private:
  static std::uint32_t slot_in(const KeyIndex& index, const RowSlots& slots, std::int64_t key) {
    return index.probe().find(index.probe().hash(key), [&](std::uint32_t slot) {
      return RowSlots::key_beside(slots.row(slot)) == key;
    });
  }
  std::span<const std::uint8_t> default_bytes(const std::uint8_t* row) const {
    return {row, row == nullptr ? 0 : geometry().row_bytes};
  }
  void prefetch_for(const RowChange& change, std::size_t next) const;
  std::size_t count_new_keys(const RowChange& change) const;
  void replace_index(std::size_t capacity);
  std::uint64_t default_growth(const RowChange& change) const;
  void write_rows(const RowChange& change, std::size_t begin, std::size_t end) override;
  std::uint64_t sum_digests() const override;

  TableSpec spec_;
  std::unique_ptr<KeyIndex> own_index_;
  std::shared_ptr<const std::uint8_t> own_default_;
  std::atomic<const KeyIndex*> index_;
  std::atomic<const std::uint8_t*> default_;
  RowSlots slots_;
  std::atomic<std::size_t> size_ = 0;
  std::atomic<std::uint64_t> erasures_ = 0;
};

/// A copy of a row, in memory of its own. It is null if `row` is.
std::shared_ptr<const std::uint8_t> copy_of_row(const std::uint8_t* row, std::size_t bytes);

}  // namespace quantjit
