#include "top_k/leaders.h"

#include <bit>
#include <functional>
#include <limits>
#include <memory>

#include "ref/floats.h"

namespace quantjit {
namespace {

/// A key that is erased and inserted again during a search may be met in both of its slots. Its
/// second result is dropped, and one of these takes the place.
constexpr std::size_t kSpareResults = 8;

/// How a score and an id become an integer that is greater for the better result.
template <class Key>
struct Order;

template <>
struct Order<ranking::Key> {
  static constexpr ranking::Key kMissing = ranking::kMissing;

  static ranking::Key of(const Candidate& found) {
    return ranking::key_of(std::bit_cast<std::uint32_t>(found.score),
                           static_cast<std::uint32_t>(found.id));
  }
  static std::uint32_t score_bits(ranking::Key key) { return ranking::score_bits_of(key); }
  static std::int64_t id(ranking::Key key) { return ranking::row_of(key); }
  static std::size_t drop_repeats(std::span<ranking::Key> keys) { return keys.size(); }
};

template <>
struct Order<__uint128_t> {
  static constexpr __uint128_t kMissing = __uint128_t{ranking::kMissing} << 64;
  static constexpr std::uint64_t kLowerIdsFirst = std::numeric_limits<std::int64_t>::max();

  static __uint128_t of(const Candidate& found) {
    const ranking::Key upper = ranking::key_of(std::bit_cast<std::uint32_t>(found.score), 0);
    if (upper == ranking::kMissing) return kMissing;
    return __uint128_t{upper} << 64 | (static_cast<std::uint64_t>(found.id) ^ kLowerIdsFirst);
  }
  static std::uint32_t score_bits(__uint128_t key) {
    return ranking::score_bits_of(static_cast<ranking::Key>(key >> 64));
  }
  static std::int64_t id(__uint128_t key) {
    return key == kMissing
               ? -1
               : static_cast<std::int64_t>(static_cast<std::uint64_t>(key) ^ kLowerIdsFirst);
  }
  /// Keeps the best result of each id, in order, and returns their number.
  static std::size_t drop_repeats(std::span<__uint128_t> keys) {
    std::sort(keys.begin(), keys.end(),
              [](auto a, auto b) { return (a << 64 | a >> 64) > (b << 64 | b >> 64); });
    const auto end =
        std::unique(keys.begin(), keys.end(), [](auto a, auto b) { return id(a) == id(b); });
    std::sort(keys.begin(), end, std::greater());
    return static_cast<std::size_t>(end - keys.begin());
  }
};

}  // namespace

std::size_t Leaders::kept_for(const SearchDesc& desc, std::size_t k) {
  return desc.table.is_keyed() ? k + kSpareResults : std::clamp<std::size_t>(desc.rows(), 1, k);
}

std::size_t Leaders::bytes_per_query(const SearchDesc& desc, std::size_t k) {
  return room_for_best(kept_for(desc, k)) *
         (desc.table.is_keyed() ? sizeof(__uint128_t) : sizeof(ranking::Key));
}

Leaders::Leaders(const SearchDesc& desc, Carver& memory, std::size_t queries, std::size_t k)
    : kept_(kept_for(desc, k)), least_scores_(memory.take<float>(queries)) {
  if (desc.table.is_keyed()) lists_.emplace<1>();
  std::visit(
      [&]<class Key>(Lists<Key>& lists) {
        lists = {memory.take<BestRows<Key>>(queries),
                 memory.take<Key>(queries * room_for_best(kept_))};
      },
      lists_);
}

void Leaders::start(std::size_t queries) {
  std::fill_n(least_scores_, queries, -std::numeric_limits<float>::infinity());
  std::visit(
      [&]<class Key>(const Lists<Key>& lists) {
        for (std::size_t i = 0; i < queries; ++i) {
          std::construct_at(lists.best + i, lists.room + i * room_for_best(kept_), kept_,
                            Order<Key>::kMissing);
        }
      },
      lists_);
}

std::span<const Candidate> Leaders::offer(std::span<Candidate> candidates,
                                          const Exclusions& exclusions) {
  std::size_t raised = 0;
  std::visit(
      [&]<class Key>(const Lists<Key>& lists) {
        const bool excludes = exclusions.may_have_any();
        for (const Candidate found : candidates) {
          BestRows<Key>& best = lists.best[found.query];
          const Key key = Order<Key>::of(found);
          if (excludes && key > best.cut() && exclusions.has(found.query, found.id)) continue;
          if (!best.offer(key)) continue;
          least_scores_[found.query] = std::bit_cast<float>(Order<Key>::score_bits(best.cut()));
          candidates[raised++] = found;
        }
      },
      lists_);
  return candidates.first(raised);
}

void Leaders::take_from(const Leaders& other, std::size_t query) {
  std::visit(
      [&]<class Key>(const Lists<Key>& lists) {
        for (const Key key : std::get<Lists<Key>>(other.lists_).best[query].keys())
          lists.best[query].offer(key);
      },
      lists_);
}

void Leaders::write(std::size_t query, const SearchCall& call, std::size_t number) {
  std::visit(
      [&]<class Key>(const Lists<Key>& lists) {
        const std::span<Key> keys = lists.best[query].sorted();
        const std::size_t count = Order<Key>::drop_repeats(keys);
        for (std::size_t i = 0; i < call.shape.k; ++i) {
          const Key key = i < count ? keys[i] : Order<Key>::kMissing;
          ref::store(call.scores, number * call.shape.k + i, Order<Key>::score_bits(key));
          ref::store(call.rows, number * call.shape.k + i, Order<Key>::id(key));
        }
      },
      lists_);
}

}  // namespace quantjit
