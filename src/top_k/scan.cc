#include "top_k/scan.h"

#include <bit>

#include "top_k/bound.h"

namespace quantjit {
namespace {

/// Each time in a row that the prefilter lets too many pairs pass, it is left out for twice as many
/// spans, up to this many.
constexpr std::size_t kLongestRest = 16;

/// Repeats the last entry up to a whole number of vectors.
template <class List>
void pad_to_vectors(List& list, std::size_t count) {
  std::fill(list.begin() + count, list.begin() + round_up(count, ref::kScoreLanes),
            list[count - 1]);
}

/// Lists the rows that survive with one of the `queries`, and returns how many. A branch on each
/// row would often be mispredicted, so it has none. It first picks out the runs of rows that have
/// any.
std::size_t list_survivors(const std::uint64_t* discarded, std::size_t rows, std::uint64_t queries,
                           std::uint32_t* list) {
  constexpr std::uint32_t kRun = 4;
  std::array<std::uint32_t, kLongestSpan / kRun> runs;  // NOLINT(*-member-init)
  std::size_t run_count = 0;
  for (std::uint32_t first = 0; first < rows; first += kRun) {
    const std::uint64_t* run = discarded + first;
    runs[run_count] = first;
    run_count += (~(run[0] & run[1] & run[2] & run[3]) & queries) != 0 ? 1U : 0U;
  }
  std::size_t count = 0;
  for (const std::uint32_t first : std::span(runs).first(run_count)) {
    for (std::uint32_t row = first; row < first + kRun; ++row) {
      list[count] = row;
      count += (~discarded[row] & (row < rows ? queries : 0)) != 0 ? 1U : 0U;
    }
  }
  return count;
}

}  // namespace

Scan::Scan(const Searcher& searcher, Carver& memory, std::size_t queries, std::size_t k)
    : searcher_(searcher),
      lists_(memory.take<Lists>(1)),
      leaders_(searcher.desc, memory, queries, k),
      allowed_(memory.take<std::uint64_t>(queries * kSpanWords)) {
  if (searcher.prefilter) workspace_ = searcher.prefilter->carve_workspace(memory, queries);
}

void Scan::run(const QueryGroup& group, const AllowMask& allow, SpanSource& source) {
  start(group);
  source_ = &source;
  has_own_masks_ = allow.is_per_query();
  RowSpan* span = lists_->spans.data();
  RowSpan* upcoming = span + 1;
  for (source.read(*span); span->count != 0; std::swap(span, upcoming)) {
    source.read(*upcoming);
    // A writer waits for this span only. The bound and the score see the same bytes of each row.
    source.open(*span);
    take(*span, *upcoming, allow);
    source.close();
  }
  source_ = nullptr;
}

void Scan::start(const QueryGroup& group) {
  group_ = &group;
  spans_to_rest_ = next_rest_ = 1;  // Without a cut, every pair would pass.
  for (RowSpan& span : lists_->spans) span.addresses.fill(searcher_.desc.table.packed().data());
  leaders_.start(group.count);
  for (std::size_t query = 0; query < group.count; ++query) follow_cut(query);
}

void Scan::take(RowSpan& span, const RowSpan& upcoming, const AllowMask& allow) {
  const std::size_t pairs = has_own_masks_ ? read_masks(span, allow) : span.count * group_->count;
  if (pairs == 0) return;
  pad_to_vectors(span.addresses, span.count);
  if (!score_survivors(span, upcoming, pairs)) score_all(span, upcoming);
}

/// Returns the number of allowed pairs.
std::size_t Scan::read_masks(const RowSpan& span, const AllowMask& allow) {
  std::size_t pairs = 0;
  for (std::size_t query = 0; query < group_->count; ++query) {
    for (std::size_t i = 0; i * kWordRows < span.count; ++i) {
      const std::uint64_t word = allow.word(group_->first + query, span.numbers[i * kWordRows]);
      allowed_[query * kSpanWords + i] = word;
      if (word != 0) pairs += static_cast<std::size_t>(std::popcount(word));
    }
  }
  return pairs;
}

/// Returns false if it has left the span alone.
bool Scan::score_survivors(const RowSpan& span, const RowSpan& upcoming, std::size_t pairs) {
  const Prefilter* prefilter = searcher_.prefilter.get();
  if (prefilter == nullptr || !prefilter->pays(span.count, group_->count, pairs)) return false;
  if (spans_to_rest_ != 0) {
    --spans_to_rest_;
    return false;
  }
  if (!prefilter->test(group_->panels, workspace_, span, upcoming)) return false;
  const std::uint64_t scored_before = scored_pairs_;
  lists_->chosen.count = 0;
  for (std::size_t panel = 0; panel * prefilter->panel_queries() < group_->count; ++panel)
    choose_survivors(span, panel);
  score_chosen_pairs();
  spans_to_rest_ = 3 * (scored_pairs_ - scored_before) > pairs ? next_rest_ : 0;
  next_rest_ = std::clamp(2 * spans_to_rest_, std::size_t{1}, kLongestRest);
  return true;
}

void Scan::choose_survivors(const RowSpan& span, std::size_t panel) {
  const std::size_t width = searcher_.prefilter->panel_queries();
  const std::size_t first = panel * width;
  const std::uint64_t in_panel = ~std::uint64_t{0} >> (64 - std::min(width, group_->count - first));
  const std::uint64_t* discarded = workspace_.discarded + panel * kLongestSpan;
  const std::size_t count =
      list_survivors(discarded, span.count, in_panel, lists_->survivors.data());
  RowSpan& chosen = lists_->chosen;
  for (const std::uint32_t row : std::span(lists_->survivors).first(count)) {
    if (chosen.count + width > kLongestSpan) score_chosen_pairs();
    for (std::uint64_t bits = ~discarded[row] & in_panel; bits != 0; bits &= bits - 1) {
      const std::size_t query = first + static_cast<std::size_t>(std::countr_zero(bits));
      if (has_own_masks_ &&
          (allowed_[query * kSpanWords + row / kWordRows] >> row % kWordRows & 1) == 0)
        continue;
      lists_->queries[chosen.count] = group_->query(query);
      lists_->query_numbers[chosen.count] = static_cast<std::uint32_t>(query);
      chosen.add(span.numbers[row], span.addresses[row]);
    }
  }
}

void Scan::score_chosen_pairs() {
  RowSpan& chosen = lists_->chosen;
  const std::size_t count = std::exchange(chosen.count, 0);
  if (count == 0) return;
  pad_to_vectors(chosen.addresses, count);
  pad_to_vectors(lists_->queries, count);
  searcher_.scorer->score_pairs(
      {chosen.addresses.data(), lists_->queries.data(), count, lists_->scores.data(), nullptr});
  scored_pairs_ += count;
  for (std::size_t i = 0; i < count; ++i)
    lists_->candidates[i] = {lists_->scores[i], lists_->query_numbers[i], chosen.numbers[i]};
  offer(count);
}

void Scan::score_all(RowSpan& span, const RowSpan& upcoming) {
  const RowSpan* to_prefetch = &upcoming;
  for (std::size_t query = 0; query < group_->count; ++query) {
    RowSpan& rows = has_own_masks_ ? lists_->chosen : span;
    if (has_own_masks_) {
      rows.count = 0;
      for (std::size_t first = 0; first < span.count; first += kWordRows) {
        std::uint64_t bits = allowed_[query * kSpanWords + first / kWordRows];
        for (; bits != 0; bits &= bits - 1) {
          const std::size_t row = first + static_cast<std::size_t>(std::countr_zero(bits));
          rows.add(span.numbers[row], span.addresses[row]);
        }
      }
    }
    if (rows.count != 0) score_rows(query, rows, std::exchange(to_prefetch, nullptr));
  }
}

void Scan::score_rows(std::size_t query, RowSpan& rows, const RowSpan* upcoming) {
  pad_to_vectors(rows.addresses, rows.count);
  const float* values = group_->query(query);
  const float greatest = searcher_.scorer->score_rows(
      {rows.addresses.data(), &values, rows.count, lists_->scores.data(),
       upcoming == nullptr ? nullptr : upcoming->addresses.data()});
  scored_pairs_ += rows.count;
  const float least = leaders_.least_score(query);
  if (greatest < least) return;
  std::size_t count = 0;
  for (std::uint32_t i = 0, end = static_cast<std::uint32_t>(rows.count); i < end; ++i) {
    lists_->survivors[count] = i;
    count += lists_->scores[i] >= least ? 1U : 0U;
  }
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint32_t place = lists_->survivors[i];
    lists_->candidates[i] = {lists_->scores[place], static_cast<std::uint32_t>(query),
                             rows.numbers[place]};
  }
  offer(count);
}

void Scan::offer(std::size_t candidates) {
  const auto found = std::span(lists_->candidates).first(candidates);
  source_->name(found);
  for (const Candidate& raised : leaders_.offer(found, group_->exclusions))
    follow_cut(raised.query);
}

void Scan::follow_cut(std::size_t query) {
  if (group_->panels.queries == 0) return;
  workspace_.offsets[query] =
      bound::offset(leaders_.least_score(query), group_->panels.inverse_steps[query]);
}

}  // namespace quantjit
