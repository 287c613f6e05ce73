// Bags of one lookup. A team that took only one would have a single row in flight, after waiting
// for its offsets and for its index. So each team takes several, as if they were one round of a
// bag.
#pragma once

#include "embedding/cuda/entries.cuh"

namespace quantjit::gpu {

template <class Rows>
QJ_INLINE void store_single(const Job& job, U64 number, const Entry& entry,
                            const typename Rows::Piece& piece) {
  auto sums = filled<float, Rows::kValues>(Rows::kSumsBiases ? entry.bias : Rows::nothing());
  Rows::take(sums, piece, {entry.scale, entry.bias});
  store_bag<Rows>(job, {number, 0, 1}, lane_column<Rows>(job), sums, entry.row == job.table.zeros,
                  0);
}

/// Pools `count` bags from number `first` on, if each has one lookup, and returns whether it did.
/// The whole block calls this.
template <class Rows>
QJ_INLINE bool pool_singles(const Job& job, U64 first, U32 count) {
  const LookupArgs& args = job.args;
  const auto place_of = [](U32 i) { return i * Rows::kTeams + Rows::team(); };
  const bool is_reader = Rows::member() < kSinglesPerTeam;
  const bool has_bag = is_reader && place_of(Rows::member()) < count;
  Bag bag = has_bag ? stated_bag(args, first + place_of(Rows::member())) : Bag{0, 0, 1};
  if (args.are_lengths)
    bag = moved(bag, sum_lengths_before(args, first) + place_of(Rows::member()));
  if (any_in_block(bag.end - bag.begin != 1)) return false;

  bag = has_bag ? checked_bag(args, bag) : Bag{};
  Entry entry = load_entry(args, bag, 0, bag.end != 0);
  resolve_entry<Rows>(job, bag, entry, 0, bag.end != 0);
  Entry* round = team_chunk<Rows>();
  if (is_reader) round[Rows::member()] = entry;
  sync_warp();
  const auto pieces = fetch_round<Rows, kSinglesPerTeam>(job, round);
  sync_warp();
  QJ_UNROLL
  for (U32 i = 0; i < kSinglesPerTeam; ++i) {
    if (place_of(i) < count) store_single<Rows>(job, first + place_of(i), round[i], pieces[i]);
  }
  return true;
}

}  // namespace quantjit::gpu
