// Spans of a keyed table: from all its slots, or from a list of allowed keys.
#pragma once

#include "rows/keyed/keyed_rows.h"
#include "top_k/spans.h"

namespace quantjit {

using AllowedKeys = std::optional<std::span<const std::int64_t>>;

class KeyedSpanReader final : public SpanSource {
 public:
  /// The chunks divide the allowed keys if there is a list, and otherwise the slots.
  KeyedSpanReader(const SearchDesc& desc, AllowedKeys allowed, Chunks& chunks);

  void read(RowSpan& span) override;
  void open(RowSpan& span) override;
  void close() override { view_.reset(); }
  void name(std::span<Candidate> candidates) const override;

 private:
  void list(RowSpan& span) const;
  void list_slots(RowSpan& span) const;
  void list_keys(RowSpan& span) const;
  std::int64_t key_of(std::size_t number) const;

  KeyedRows& rows_;
  std::optional<KeyedRows::View> view_;
  AllowedKeys allowed_;
  std::size_t span_rows_;
  Chunks& chunks_;
  std::size_t next_ = 0;
  std::size_t end_ = 0;
};

}  // namespace quantjit
