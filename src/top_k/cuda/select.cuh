// Selects and orders the best results. Each is a key that holds a score and a row number.
#pragma once

#include "cuda/primitives.cuh"
#include "top_k/cuda/args.h"

namespace quantjit::gpu {

using ranking::Key;

/// A radix select by a whole block, of at least 256 threads. `for_each(visit)` visits this thread's
/// share of at least `k` distinct keys. Exactly `k` of all the keys are greater than the result.
template <class ForEach>
QJ_INLINE Key find_cut(SelectionMemory& memory, U32 k, const ForEach& for_each) {
  const U32 own = thread_index();
  Key prefix = 0;
  QJ_NO_UNROLL
  for (int shift = 56; k != 0; shift -= 8) {
    if (own < 256) memory.counts[own] = 0;
    sync_block();
    for_each([&](Key key) {
      if ((key ^ prefix) >> shift < 256) atomic_increment(&memory.counts[key >> shift & 255]);
    });
    sync_block();
    if (const U32 count = own < 256 ? memory.counts[own] : 0; count != 0) {
      U32 above = 0;
      for (U32 digit = own + 1; digit < 256; ++digit) above += memory.counts[digit];
      if (above < k && k <= above + count) {
        memory.digit = own;
        memory.still_wanted = k == above + count ? 0 : k - above;
      }
    }
    sync_block();
    prefix |= Key{memory.digit} << shift;
    k = memory.still_wanted;
  }
  return prefix == 0 ? 0 : prefix - 1;
}

/// Selects the k best of a query's candidates, with one block for each query.
inline void merge(const SearchArgs& args) {
  auto& memory = shared_memory<SelectionMemory>();
  const U64 query = block_index();
  QueryState& state = args.states[query];
  const U32 kept = state.kept;
  const U32 team = greatest(kMergeThreads / args.blocks, 1U);
  const auto for_each = [&](const auto& visit) {
    for (U32 i = thread_index(); i < kept; i += kMergeThreads)
      visit(read_only(args.best + query * args.k + i));
    for (U32 slot = thread_index(); slot < team * args.blocks; slot += kMergeThreads) {
      const U64 list = query * args.blocks + slot / team;
      const U32 size = read_only(args.list_sizes + list);
      for (U32 i = slot % team; i < size; i += team)
        visit(read_only(args.lists + list * args.list_room + i));
    }
  };
  const auto keep_those_above = [&](Key cut) {
    sync_block();
    if (thread_index() == 0) memory.kept = 0;
    sync_block();
    for_each([&](Key key) {
      if (key <= cut) return;
      const U32 place = atomic_increment(&memory.kept);
      if (place < args.k) args.next_best[query * args.k + place] = key;
    });
    sync_block();
    return memory.kept;
  };
  Key cut = state.cut;
  if (kept == args.k || keep_those_above(cut) >= args.k) {
    cut = greatest(cut, find_cut(memory, args.k, for_each));
    keep_those_above(cut);
  }
  if (thread_index() != 0) return;
  state.cut = cut;
  state.kept = memory.kept;
}

/// A thread takes one key, and counts the greater ones to find its place.
inline void rank(const SearchArgs& args) {
  const U32 blocks_per_query = pieces(args.k, kRankThreads);
  const U64 query = block_index() / blocks_per_query;
  const U32 own = block_index() % blocks_per_query * kRankThreads + thread_index();
  if (own >= args.k) return;
  const Key* keys = args.best + query * args.k;
  const U32 kept = args.states[query].kept;
  const Key key = own < kept ? keys[own] : ranking::kMissing;
  U32 place = own < kept ? 0 : own;
  for (U32 i = 0; i < kept && own < kept; ++i) place += read_only(keys + i) > key ? 1 : 0;
  const U64 index = (args.first_query + query) * args.k + place;
  args.scores_out[index] = as_float(ranking::score_bits_of(key));
  args.rows_out[index] = ranking::row_of(key);
}

}  // namespace quantjit::gpu
