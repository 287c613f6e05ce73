// One query's best results so far.
#pragma once

#include <cstddef>
#include <span>

namespace quantjit {

/// More room would save little, since rows that cannot win would be let in for longer.
constexpr std::size_t room_for_best(std::size_t k) { return k + k / 2 + 8; }

/// Keys are appended in no order, and when the room is used up all but the best k are dropped. That
/// takes constant time for each key, with no branch that a core would mispredict, unlike a heap.
template <class Key>
class BestRows {
 public:
  BestRows(Key* room, std::size_t k, Key missing)
      : keys_(room), k_(k), room_(room_for_best(k)), cut_(missing) {}

  /// Only a greater key can be among the results.
  Key cut() const { return cut_; }

  /// Returns whether the cut has risen.
  bool offer(Key key) {
    keys_[size_] = key;
    size_ += key > cut_ ? 1 : 0;
    if (size_ < room_) return false;
    keep_best();
    return true;
  }

  std::span<const Key> keys() const { return {keys_, size_}; }
  /// Up to k keys, with the best first.
  std::span<Key> sorted();

 private:
  void keep_best();

  Key* keys_;
  std::size_t k_;
  std::size_t room_;
  std::size_t size_ = 0;
  Key cut_;
};

}  // namespace quantjit
