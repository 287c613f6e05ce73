// One thread's part of a search: it takes spans of the table, and keeps each query's best rows.
//
// In a span, the prefilter discards the pairs of a query and a row that cannot beat that query's
// k-th best so far, and the few others are scored exactly. Where the prefilter would not pay, all
// allowed pairs are scored.
#pragma once

#include "top_k/prefilter.h"
#include "top_k/scorer.h"

namespace quantjit {

/// What a plan has for all its calls.
struct Searcher {
  SearchDesc desc;
  std::unique_ptr<const Scorer> scorer;
  std::unique_ptr<const Prefilter> prefilter;  ///< May be null.
};

/// The queries that one pass over the table serves. All threads share them.
struct QueryGroup {
  const float* query(std::size_t index) const { return values + index * stride; }

  std::size_t first;  ///< In the batch.
  std::size_t count;
  std::size_t stride;
  float* values;  ///< As jit::query_sum_index describes.
  Exclusions exclusions;
  Prefilter::Panels panels;
};

class alignas(kCacheLine) Scan {
 public:
  /// It touches none of the memory yet.
  Scan(const Searcher& searcher, Carver& memory, std::size_t queries, std::size_t k);

  void run(const QueryGroup& group, const AllowMask& allow, SpanSource& source);
  Leaders& leaders() { return leaders_; }
  std::uint64_t scored_pairs() const { return scored_pairs_; }

 private:
  static constexpr std::size_t kSpanWords = kLongestSpan / kWordRows;

  struct Lists {
    std::array<RowSpan, 2> spans;
    /// The rows that one query allows, or those of the pairs that wait to be scored.
    RowSpan chosen;
    std::array<const float*, kLongestSpan> queries;
    std::array<std::uint32_t, kLongestSpan> query_numbers;
    std::array<std::uint32_t, kLongestSpan> survivors;
    std::array<float, kLongestSpan> scores;
    std::array<Candidate, kLongestSpan> candidates;
  };

  void start(const QueryGroup& group);
  void take(RowSpan& span, const RowSpan& upcoming, const AllowMask& allow);
  std::size_t read_masks(const RowSpan& span, const AllowMask& allow);
  bool score_survivors(const RowSpan& span, const RowSpan& upcoming, std::size_t pairs);
  void choose_survivors(const RowSpan& span, std::size_t panel);
  void score_chosen_pairs();
  void score_all(RowSpan& span, const RowSpan& upcoming);
  void score_rows(std::size_t query, RowSpan& rows, const RowSpan* upcoming);
  void offer(std::size_t candidates);
  void follow_cut(std::size_t query);

  const Searcher& searcher_;
  Lists* lists_;
  Leaders leaders_;
  std::uint64_t* allowed_;  ///< With a mask for each query: its kSpanWords words for this span.
  Prefilter::Workspace workspace_;
  const QueryGroup* group_ = nullptr;
  const SpanSource* source_ = nullptr;
  bool has_own_masks_ = false;
  std::size_t spans_to_rest_ = 0;
  std::size_t next_rest_ = 0;
  std::uint64_t scored_pairs_ = 0;
};

}  // namespace quantjit
