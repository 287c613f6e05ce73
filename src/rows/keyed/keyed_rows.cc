#include "rows/keyed/keyed_rows.h"

#include <cstring>

#include "base/checks.h"
#include "base/pages.h"

namespace quantjit {
namespace {

TableSpec without_rows(const TableSpec& spec) {
  TableSpec unpadded{0, spec.dim, spec.format, spec.layout};
  unpadded.row_stride = ref::geometry_of(unpadded).row_bytes;
  return unpadded;
}

std::int64_t key_at(const RowChange& change, std::size_t i) {
  return static_cast<std::int64_t>(change.numbers[i]);
}

}  // namespace

std::shared_ptr<const std::uint8_t> copy_of_row(const std::uint8_t* row, std::size_t bytes) {
  if (row == nullptr) return nullptr;
  const std::shared_ptr<std::uint8_t> copy = allocate_pages(bytes);
  std::memcpy(copy.get(), row, bytes);
  return copy;
}

EmbeddingTable KeyedRows::create(const TableSpec& spec, const std::uint8_t* default_row) {
  return keyed_table(std::make_shared<KeyedRows>(spec, default_row), without_rows(spec));
}

KeyedRows::KeyedRows(const TableSpec& spec, const std::uint8_t* default_row)
    : LiveRows(nullptr, without_rows(spec)),
      spec_(without_rows(spec)),
      own_index_(std::make_unique<KeyIndex>(spec.rows + spec.rows / 4)),
      own_default_(copy_of_row(default_row, geometry().row_bytes)),
      index_(own_index_.get()),
      default_(own_default_.get()),
      slots_(geometry().row_bytes) {}

EmbeddingTable KeyedRows::copy() {
  const auto held = hold_self();
  EmbeddingTable table = create({size(), spec_.dim, spec_.format, spec_.layout}, default_);
  KeyedRows& twin = *of(table);
  twin.slots_.make_room(size(), 0);
  slots_.for_each_used([&](std::uint32_t slot) {
    const std::int64_t key = RowSlots::key_beside(slots_.row(slot));
    twin.own_index_->insert(twin.own_index_->probe().hash(key),
                            twin.slots_.fill(key, slots_.row(slot)));
  });
  twin.size_ = size();
  return table;
}

const std::uint8_t* KeyedRows::find(std::uint64_t key) const {
  const std::uint32_t slot = slot_in(*own_index_, slots_, static_cast<std::int64_t>(key));
  return slot == kNoSlot ? nullptr : slots_.row(slot);
}

/// Fetches the bucket of a key that is far ahead, and the likely row of a nearer one.
void KeyedRows::prefetch_for(const RowChange& change, std::size_t next) const {
  constexpr std::size_t kGap = 12;
  const KeyIndex::Probe& probe = own_index_->probe();
  if (next + 2 * kGap >= change.numbers.size()) return;
  probe.prefetch(probe.hash(key_at(change, next + 2 * kGap)));
  const std::uint32_t slot =
      probe.find(probe.hash(key_at(change, next + kGap)), [](std::uint32_t) { return true; });
  if (slot != kNoSlot) RowSlots::prefetch(slots_.row(slot), slots_.slot_bytes());
}

std::size_t KeyedRows::count_new_keys(const RowChange& change) const {
  std::size_t count = 0;
  for (std::size_t i = 0; i < change.stored; ++i) {
    prefetch_for(change, i);
    count += find(change.numbers[i]) == nullptr ? 1U : 0U;
  }
  return count;
}

// Growing by half keeps the index under 14 bytes for each key.
void KeyedRows::make_room(const RowChange& change) {
  const bool has_room = size() + change.stored <= own_index_->capacity();
  const std::size_t added = has_room ? change.stored : count_new_keys(change);
  slots_.make_room(added, change.numbers.size() - change.stored);
  if (size() + added > own_index_->capacity())
    replace_index(std::max(size() + added, size() + size() / 2));
}

void KeyedRows::replace_index(std::size_t capacity) {
  auto larger = std::make_unique<KeyIndex>(capacity);
  std::array<std::pair<std::uint64_t, std::uint32_t>, 32> waiting;  // For their buckets to arrive.
  std::size_t count = 0;
  slots_.for_each_used([&](std::uint32_t slot) {
    auto& place = waiting[count % waiting.size()];
    if (count++ >= waiting.size()) larger->insert(place.first, place.second);
    place = {larger->probe().hash(RowSlots::key_beside(slots_.row(slot))), slot};
    larger->probe().prefetch(place.first);
  });
  for (const auto& [hash, slot] : std::span(waiting).first(std::min(count, waiting.size())))
    larger->insert(hash, slot);
  index_ = larger.get();
  wait_for_earlier_readers();
  own_index_ = std::move(larger);
}

void KeyedRows::store(RowChange& change) noexcept {
  LiveRows::store(change);
  slots_.recycle();
  if (!change.default_row) return;
  add_to_digest(default_growth(change));
  default_ = change.default_row.get();
  wait_for_earlier_readers();
  own_default_ = change.default_row;
}

void KeyedRows::write_rows(const RowChange& change, std::size_t begin, std::size_t end) {
  KeyIndex& index = *own_index_;
  std::size_t count = size();
  for (std::size_t i = begin; i < end; ++i) {
    prefetch_for(change, i);
    const std::int64_t key = key_at(change, i);
    const std::uint32_t slot = slot_in(index, slots_, key);
    const std::uint8_t* values = change.row(i);
    note_change(change.numbers[i], slot == kNoSlot ? nullptr : slots_.row(slot), values);
    if (slot != kNoSlot && values != nullptr) {
      std::memcpy(slots_.row(slot), values, geometry().row_bytes);
    } else if (values != nullptr) {
      index.insert(index.probe().hash(key), slots_.fill(key, values));
      ++count;
    } else if (slot != kNoSlot) {
      index.erase(index.probe().hash(key), slot);
      slots_.release(slot);
      --count;
    }
  }
  size_.store(count, std::memory_order_relaxed);
  if (end > change.stored) ++erasures_;
}

std::uint64_t KeyedRows::default_growth(const RowChange& change) const {
  if (!change.default_row) return 0;
  return default_row_digest(default_bytes(change.default_row.get())) -
         default_row_digest(default_row());
}

std::uint64_t KeyedRows::digest_after(const RowChange& change) {
  return LiveRows::digest_after(change) + default_growth(change);
}

std::uint64_t KeyedRows::sum_digests() const {
  std::uint64_t sum = format_digest(geometry()) + default_row_digest(default_row());
  slots_.for_each_used([&](std::uint32_t slot) {
    const std::uint8_t* row = slots_.row(slot);
    sum += digest_of(static_cast<std::uint64_t>(RowSlots::key_beside(row)), row);
  });
  return sum;
}

std::vector<std::pair<std::int64_t, const std::uint8_t*>> KeyedRows::sorted_rows() const {
  std::vector<std::pair<std::int64_t, const std::uint8_t*>> rows;
  rows.reserve(size());
  slots_.for_each_used([&](std::uint32_t slot) {
    rows.emplace_back(RowSlots::key_beside(slots_.row(slot)), slots_.row(slot));
  });
  std::sort(rows.begin(), rows.end());
  return rows;
}

std::vector<std::span<const std::uint8_t>> KeyedRows::memory() const {
  std::vector<std::span<const std::uint8_t>> parts = slots_.memory();
  parts.push_back(own_index_->memory());
  return parts;
}

}  // namespace quantjit
