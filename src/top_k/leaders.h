// One thread's best results so far, for each query of a group.
#pragma once

#include <variant>

#include "top_k/best_rows.h"
#include "top_k/filters.h"
#include "top_k/ranking.h"

namespace quantjit {

struct Candidate {
  float score;
  std::uint32_t query;  ///< In the group.
  std::int64_t id;      ///< The row's number, or its key.
};

class Leaders {
 public:
  /// How many results to keep for a call that wants `k`.
  static std::size_t kept_for(const SearchDesc& desc, std::size_t k);
  static std::size_t bytes_per_query(const SearchDesc& desc, std::size_t k);

  /// It touches none of the memory yet.
  Leaders(const SearchDesc& desc, Carver& memory, std::size_t queries, std::size_t k);

  void start(std::size_t queries);
  /// No row with a lower score can be a result.
  float least_score(std::size_t query) const { return least_scores_[query]; }
  /// Overwrites the first candidates with those that have raised their query's least score, and
  /// returns them.
  std::span<const Candidate> offer(std::span<Candidate> candidates, const Exclusions& exclusions);

  void take_from(const Leaders& other, std::size_t query);
  /// Writes the results for query `number` of the call.
  void write(std::size_t query, const SearchCall& call, std::size_t number);

 private:
  /// Keys are too long to share 64 bits with a score, so those of a keyed table take 128.
  template <class Key>
  struct Lists {
    BestRows<Key>* best;
    Key* room;
  };

  std::size_t kept_;
  float* least_scores_;
  std::variant<Lists<ranking::Key>, Lists<__uint128_t>> lists_;
};

}  // namespace quantjit
