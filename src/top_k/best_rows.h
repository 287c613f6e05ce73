// One query's best results so far.
#pragma once

#include <bit>
#include <cstddef>
#include <span>

#include "top_k/ranking.h"

namespace quantjit {

/// Keys are appended in no order, and when the room is used up all but the best k are dropped. That
/// takes constant time for each key, with no branch that a core would mispredict, unlike a heap.
class BestRows {
 public:
  /// More room would save little, since rows that cannot win would be let in for longer.
  static std::size_t room_for(std::size_t k) { return k + k / 2 + 8; }

  BestRows(ranking::Key* room, std::size_t k) : keys_(room), k_(k), room_(room_for(k)) {}

  /// Only a greater key can be among the results.
  ranking::Key cut() const { return cut_; }
  float least_score() const { return std::bit_cast<float>(ranking::score_bits_of(cut_)); }

  /// Returns whether the cut has risen.
  bool offer(ranking::Key key) {
    keys_[size_] = key;
    size_ += key > cut_ ? 1 : 0;
    if (size_ < room_) return false;
    keep_best();
    return true;
  }

  std::span<const ranking::Key> keys() const { return {keys_, size_}; }
  /// Up to k keys, with the best first.
  std::span<const ranking::Key> sorted();

 private:
  void keep_best();

  ranking::Key* keys_;
  std::size_t k_;
  std::size_t room_;
  std::size_t size_ = 0;
  ranking::Key cut_ = ranking::kMissing;
};

}  // namespace quantjit
