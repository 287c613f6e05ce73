#include "top_k/keyed_spans.h"

#include <tuple>

namespace quantjit {

static_assert(RowSlots::kWordSlots == kWordRows);

KeyedSpanReader::KeyedSpanReader(const SearchDesc& desc, AllowedKeys allowed, Chunks& chunks)
    : rows_(*KeyedRows::of(desc.table)),
      allowed_(allowed),
      span_rows_(SpanReader::span_rows(desc.row)),
      chunks_(chunks) {}

void KeyedSpanReader::read(RowSpan& span) {
  span.count = 0;
  while (span.count == 0) {
    if (next_ >= end_) std::tie(next_, end_) = chunks_.take();
    if (next_ >= end_) return;
    span.begin = next_;
    span.end = next_ = std::min(end_, next_ + span_rows_);
    span.erasures = rows_.erasures();
    if (allowed_) view_.emplace(rows_);
    list(span);
    close();
  }
}

// A slot that was listed may have been released since, and may be getting another key's row.
void KeyedSpanReader::open(RowSpan& span) {
  view_.emplace(rows_);
  if (rows_.erasures() != span.erasures) list(span);
  if (view_->overlay() == nullptr) return;
  for (std::size_t i = 0, listed = std::exchange(span.count, 0); i < listed; ++i) {
    const std::int64_t key = key_of(span.numbers[i]);
    const std::uint8_t* row = view_->is_redirected(key) ? view_->find(key) : span.addresses[i];
    if (row != nullptr) span.add(span.numbers[i], row);
  }
}

void KeyedSpanReader::list(RowSpan& span) const {
  span.count = 0;
  return allowed_ ? list_keys(span) : list_slots(span);
}

void KeyedSpanReader::list_slots(RowSpan& span) const {
  const RowSlots& slots = rows_.slots();
  for (std::size_t first = span.begin; first < span.end; first += kWordRows)
    span.add_word(first, slots.used_word(first), slots.row(first), slots.slot_bytes());
}

// Each loop fetches what the next one needs, so that the trips to memory overlap. An overlay's rows
// would be gone by the time the span is opened, so this lists only rows in slots.
void KeyedSpanReader::list_keys(RowSpan& span) const {
  const KeyIndex::Probe& index = view_->index().probe();
  const RowSlots& slots = view_->slots();
  const auto keys = allowed_->subspan(span.begin, span.end - span.begin);
  for (const std::int64_t key : keys) index.prefetch(index.hash(key));
  for (const std::int64_t key : keys) {
    const std::uint32_t slot = index.find(index.hash(key), [](std::uint32_t) { return true; });
    if (slot != kNoSlot) RowSlots::prefetch(slots.row(slot), slots.slot_bytes());
  }
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (const std::uint8_t* row = view_->find_in_slots(keys[i]))
      span.add(static_cast<std::uint32_t>(span.begin + i), row);
  }
}

std::int64_t KeyedSpanReader::key_of(std::size_t number) const {
  return allowed_ ? (*allowed_)[number] : RowSlots::key_beside(rows_.slots().row(number));
}

void KeyedSpanReader::name(std::span<Candidate> candidates) const {
  for (Candidate& candidate : candidates)
    candidate.id = key_of(static_cast<std::size_t>(candidate.id));
}

}  // namespace quantjit
