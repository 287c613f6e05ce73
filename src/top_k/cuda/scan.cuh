// A block takes tiles of the table in turn. The pairs of a query and a row that survive the bound
// wait in a queue until there is one for each thread, which then scores it exactly.
#pragma once

#include "top_k/cuda/prepare.cuh"
#include "top_k/cuda/select.cuh"
#include "top_k/cuda/survivors.cuh"

namespace quantjit::gpu {

template <class Spec>
class TableScan {
 public:
  /// The group has at most kQueries queries. Fewer need fewer registers.
  template <U32 kQueries>
  static void run(const SearchArgs& args) {
    const U32 own = thread_index();
    if (own < args.query_count) {
      memory().sizes[own] = 0;
      set_cut(args, own, args.states[own].cut);
    }
    if (own == 0) memory().queued = 0;
    sync_block();
    const auto step = static_cast<U32>(U64{args.blocks} * args.stride % args.tiles);
    U32 turn = args.first_turn + block_index();
    auto tile = static_cast<U32>(U64{turn} * args.stride % args.tiles);
    for (; turn < args.end_turn; turn += args.blocks) {
      Survivors<Spec, kQueries> survivors(args, U64{tile} * kScanThreads + own - lane_index());
      while (any_in_block(survivors.are_left())) {
        if (survivors.are_left())
          memory().queue[atomic_increment(&memory().queued)] = survivors.take();
        sync_block();
        if (memory().queued >= kScanThreads) score_queued(args);
      }
      tile = least(tile + step, tile + step - args.tiles);
    }
    score_queued(args);
    if (own < args.query_count) args.list_sizes[list_of(args, own)] = memory().sizes[own];
  }

 private:
  using Decoder = RowDecoder<Spec>;

  QJ_INLINE static ScanMemory& memory() { return shared_memory<ScanMemory>(); }
  QJ_INLINE static U64 list_of(const SearchArgs& args, U32 query) {
    return U64{query} * args.blocks + block_index();
  }

  QJ_INLINE static void set_cut(const SearchArgs& args, U32 query, Key cut) {
    const QueryState& state = args.states[query];
    memory().cuts[query] = cut;
    memory().terms[query] = {
        state.start, state.scaled_sum,
        bound::offset(as_float(ranking::score_bits_of(cut)), state.inverse_step)};
  }

  /// As ref::row_score.
  QJ_INLINE static float score_of(const SearchArgs& args, Candidate pair) {
    const U8* row = args.table + U64{pair.row} * Spec::kStride;
    const float* query = args.values + U64{pair.query} * Spec::kPaddedDim;
    auto sums = filled<float, 16>(0);
    for (U32 column = 0; column < Spec::kDim; column += 16) {
      const auto piece = Decoder::load_piece(row, column);
      QJ_UNROLL
      for (U32 i = 0; i < 16; i += 4) {
        const auto values = read_only(&at<Vector<U32, 4>>(query + column + i, 0));
        QJ_UNROLL
        for (U32 j = 0; j < 4; ++j)
          sums[i + j] = fused(as_float(values[j]), Decoder::value_in(piece, i + j), sums[i + j]);
      }
    }
    QJ_UNROLL
    for (U32 half = 8; half != 0; half /= 2) {
      QJ_UNROLL
      for (U32 i = 0; i < half; ++i) sums[i] += sums[i + half];
    }
    if constexpr (Decoder::kIsQuantized) {
      const Terms terms = Decoder::load_terms(row);
      sums[0] = fused(terms.scale, sums[0], terms.bias * args.states[pair.query].sum);
    }
    return sums[0] + 0.0F;
  }

  QJ_INLINE static bool is_excluded(const SearchArgs& args, Candidate pair) {
    const QueryState& state = args.states[pair.query];
    bool is_listed = false;
    for (U64 i = state.first_excluded; i < state.end_of_excluded; ++i)
      is_listed |= integer_at(args.exclude, i) == I64{pair.row};
    return is_listed;
  }

  /// Takes up to one pair for each thread, and then makes room for as many in each list.
  QJ_NOINLINE static void score_queued(const SearchArgs& args) {
    const U32 own = thread_index();
    const U32 queued = memory().queued;
    if (own < queued) {
      const Candidate pair = memory().queue[queued - 1 - own];
      const Key key = ranking::key_of(as_bits(score_of(args, pair)), pair.row);
      if (key > memory().cuts[pair.query] && !is_excluded(args, pair)) {
        const U32 place = atomic_increment(&memory().sizes[pair.query]);
        args.lists[list_of(args, pair.query) * args.list_room + place] = key;
      }
    }
    sync_block();
    if (own == 0) memory().queued = queued - least(queued, kScanThreads);
    const U32 limit = args.list_room - kScanThreads;
    if (!any_in_block(own < args.query_count && memory().sizes[own] > limit)) return;
    for (U32 query = 0; query < args.query_count; ++query) {
      if (memory().sizes[query] > limit) keep_best(args, query);
    }
  }

  /// Moves the list's k best keys to its front.
  QJ_INLINE static void keep_best(const SearchArgs& args, U32 query) {
    Key* keys = args.lists + list_of(args, query) * args.list_room;
    const U32 size = memory().sizes[query];
    const Key cut = find_cut(memory().selection, args.k, [&](const auto& visit) {
      for (U32 i = thread_index(); i < size; i += kScanThreads) visit(keys[i]);
    });
    if (thread_index() == 0) {
      memory().sizes[query] = 0;
      set_cut(args, query, greatest(cut, memory().cuts[query]));
    }
    for (U32 first = 0; first < size; first += kScanThreads) {
      const Key key = first + thread_index() < size ? keys[first + thread_index()] : 0;
      sync_block();
      if (key > cut) keys[atomic_increment(&memory().sizes[query])] = key;
    }
    sync_block();
  }
};

}  // namespace quantjit::gpu
