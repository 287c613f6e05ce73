// A team's sums over a bag that is too short for a carry, in the order of src/ref/embedding.cc.
//
// The bag is taken in chunks. First the lanes share out a chunk's lookups, and resolve them. Then
// the team goes through the chunk in rounds, and fetches all of a round's rows before it uses one.
// The teams of a warp keep in step.
#pragma once

#include "embedding/cuda/entries.cuh"

namespace quantjit::gpu {

template <class Rows>
class ShortBag {
 public:
  /// The whole warp calls this.
  QJ_INLINE ShortBag(const Job& job, const Bag& bag, U32 count) : job_(job), bag_(bag) {
    QJ_NO_UNROLL
    for (U32 done = 0;;) {
      const U32 size = least(least(count, next_fold_) - done, kChunkLookups);
      const U32 longest = warp_max(size);
      if (longest == 0) break;
      take_chunk(done, size, longest);
      done += size;
      if (done == next_fold_) fold_biases();
    }
    fold_biases();
    if (job_.table.has_padding) paddings_ = reduce_lanes<Rows::kTeam>(paddings_, Sum());
  }

  QJ_INLINE void store() const {
    store_bag<Rows>(job_, bag_, lane_column<Rows>(job_), sums_, is_empty_, paddings_);
  }

 private:
  QJ_INLINE static Entry* chunk() { return team_chunk<Rows>(); }

  QJ_INLINE void take_chunk(U32 place, U32 size, U32 longest) {
    load_entries(place, size);
    const U32 end = pieces(longest, Rows::kInFlight) * Rows::kInFlight;
    QJ_NO_UNROLL
    for (U32 i = Rows::member(); i < end; i += Rows::kTeam)
      paddings_ += resolve_entry<Rows>(job_, bag_, chunk()[i], place + i, i < size);
    sync_warp();
    QJ_NO_UNROLL
    for (U32 first = 0; first < longest; first += Rows::kInFlight)
      take_round(chunk() + first, place + first, longest - first);
    sync_warp();
  }

  /// Does `load_entry` for all of this lane's lookups in the chunk, with loads that overlap.
  QJ_INLINE void load_entries(U32 place, U32 size) const {
    const LookupArgs& args = job_.args;
    const U32 member = Rows::member();
    const U64 first = bag_.begin + place + member;
    const auto indices = integers_at<kChunkLookups, Rows::kTeam>(args.indices, first, member, size);
    auto weights = filled<float, kChunkLookups / Rows::kTeam>(1);
    if (args.weights != nullptr) {
      const float* from = args.weights + (args.are_weights_positional ? place + member : first);
      QJ_UNROLL
      for (U32 i = 0; i < kChunkLookups; i += Rows::kTeam) {
        if (i + member < size) weights[i / Rows::kTeam] = read_only(from + i);
      }
    }
    QJ_UNROLL
    for (U32 i = 0; i < kChunkLookups; i += Rows::kTeam)
      (chunk() + member)[i] = {{indices[i / Rows::kTeam]}, weights[i / Rows::kTeam], -0.0F};
  }

  /// The bias of the bag's first row starts the sums, so it must not also go into `biases_`.
  /// Returns the first entry of the round whose bias does go there.
  QJ_INLINE U32 find_first_row(const Entry* round, U32 place) {
    U32 i = 0;
    QJ_NO_UNROLL
    for (; is_empty_ && i < Rows::kInFlight; ++i) {
      if (round[i].row == job_.table.zeros) continue;
      is_empty_ = false;
      if constexpr (Rows::kSumsBiases) {
        sums_ = filled<float, Rows::kValues>(round[i].bias);
        next_fold_ = place + i + 1 + kBiasBlock;
      }
    }
    return i;
  }

  /// No team has more than `left` lookups left in its chunk.
  QJ_INLINE void take_round(Entry* round, U32 place, U32 left) {
    const auto pieces = fetch_round<Rows>(job_, round);
    sync_warp();
    const U32 first_bias = find_first_row(round, place);
    QJ_UNROLL
    for (U32 i = 0; i < Rows::kInFlight; ++i) {
      if ((i == 1 || i == 4) && i >= left) break;
      const Terms terms{round[i].scale, round[i].bias};
      if (i >= first_bias) biases_ += terms.bias;
      Rows::take(sums_, pieces[i], terms);
    }
  }

  QJ_INLINE void fold_biases() {
    next_fold_ += kBiasBlock;
    Rows::fold(sums_, biases_);
  }

  const Job& job_;
  const Bag& bag_;
  Array<float, Rows::kValues> sums_ = filled<float, Rows::kValues>(Rows::nothing());
  float biases_ = -0.0F;
  bool is_empty_ = true;
  U32 next_fold_ = ~0U;  ///< The place before which the biases are added to the sums.
  U32 paddings_ = 0;
};

}  // namespace quantjit::gpu
