#include "top_k/best_rows.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "top_k/ranking.h"

namespace quantjit {
namespace {

constexpr std::ptrdiff_t kFewKeys = 8;

/// After this many partitions the pivots have been unlucky, and the standard library takes over.
/// Its algorithms have a bound on their time, but mispredict every other comparison.
int patience_for(std::size_t count) { return 3 * static_cast<int>(std::bit_width(count)); }

/// Moves the keys that are greater than a pivot before it, and returns its place.
template <class Key>
Key* partition_around_pivot(Key* first, Key* end) {
  Key* last = end - 1;
  Key* middle = first + (end - first) / 2;
  const Key low = std::min(*first, *middle);
  const Key high = std::max(*first, *middle);
  const Key pivot = std::clamp(*last, low, high);
  *first = std::max(high, *last);
  *middle = std::min(low, *last);
  Key* boundary = first;
  for (Key* next = first; next != last; ++next) {
    const Key key = *next;
    *next = *boundary;
    *boundary = key;
    boundary += key > pivot ? 1 : 0;
  }
  *last = *boundary;
  *boundary = pivot;
  return boundary;
}

template <class Key>
void sort_best_first(Key* first, Key* end, int patience) {  // NOLINT(misc-no-recursion)
  while (end - first > kFewKeys && patience-- != 0) {
    Key* pivot = partition_around_pivot(first, end);
    sort_best_first(first, pivot, patience);
    first = pivot + 1;
  }
  std::sort(first, end, std::greater());
}

}  // namespace

template <class Key>
void BestRows<Key>::keep_best() {
  Key* const kth = keys_ + k_ - 1;
  Key* first = keys_;
  Key* end = keys_ + size_;
  for (int patience = patience_for(size_); end - first > 2 && patience != 0; --patience) {
    Key* pivot = partition_around_pivot(first, end);
    if (pivot >= kth) end = pivot + (pivot == kth ? 1 : 0);
    if (pivot <= kth) first = pivot + (pivot == kth ? 0 : 1);
  }
  std::nth_element(first, kth, end, std::greater());
  size_ = k_;
  cut_ = *kth;
}

template <class Key>
std::span<Key> BestRows<Key>::sorted() {
  if (size_ > k_) keep_best();
  sort_best_first(keys_, keys_ + size_, patience_for(size_));
  return {keys_, size_};
}

template class BestRows<ranking::Key>;
template class BestRows<__uint128_t>;

}  // namespace quantjit
