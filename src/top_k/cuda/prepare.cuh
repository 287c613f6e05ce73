// A warp checks one query and its list of excluded rows, and rounds the query for the bound.
#pragma once

#include "cuda/reductions.cuh"
#include "rows/cuda/decoder.cuh"
#include "rows/cuda/faults.cuh"
#include "top_k/bound.h"
#include "top_k/cuda/args.h"

namespace quantjit::gpu {

template <class Spec>
class PrepareQuery {
 public:
  static void run(const SearchArgs& args) {
    const PrepareQuery query(args);
    QueryState state{};
    const float largest = query.copy_values();
    const bool has_sound_list = query.find_list(state);
    // After a fault no row passes the bound, so that the search ends quickly.
    const bool is_sound = largest < ranking::kQueryLimit && has_sound_list;
    state.cut = is_sound ? ranking::kMissing : ranking::key_of(as_bits(infinity()), 0);
    state.inverse_step = is_sound ? bound::inverse_step(largest, 127) : 1;
    state.sum = is_sound ? query.sum() : 0;
    state.scaled_sum = bound::scaled_sum(state.sum, state.inverse_step);
    if constexpr (Spec::kUsesBound) state.start = query.round(is_sound ? state.inverse_step : 0);
    if (lane_index() == 0) args.states[block_index()] = state;
  }

 private:
  static constexpr U32 kPadded = Spec::kPaddedDim;

  QJ_INLINE explicit PrepareQuery(const SearchArgs& args)
      : args_(args),
        number_(args.first_query + block_index()),
        values_(args.values + U64{block_index()} * kPadded) {}

  QJ_INLINE void report(RequestFault::Kind kind, I64 value, I64 low, U64 high, U64 order) const {
    record_fault(args_.faults, {}, {kind, value, low, high, number_}, order);
  }

  /// Returns the largest magnitude, or NaN. A bad value is copied as 0.
  QJ_INLINE float copy_values() const {
    float largest = 0;
    for (U32 i = lane_index(); i < kPadded; i += kWarpSize) {
      const float value =
          i < Spec::kDim ? load_float(args_.queries, args_.query_type, number_ * Spec::kDim + i)
                         : 0;
      const float magnitude = as_float(as_bits(value) & 0x7fffffff);
      const bool is_sound = magnitude < ranking::kQueryLimit;
      if (!is_sound) report(RequestFault::query_value, as_bits(value), 0, i, i);
      values_[i] = is_sound ? value : 0;
      largest = maximum(largest, magnitude);
    }
    sync_warp();
    return reduce_lanes<kWarpSize>(largest, Maximum());
  }

  QJ_INLINE I64 list_start(U64 query) const {
    const Integers& offsets = args_.exclude_offsets;
    if (query < offsets.count) return integer_at(offsets, query);
    const U64 all = args_.exclude.count;
    return static_cast<I64>(offsets.count == 0 ? all / args_.batch * query : all);
  }

  QJ_INLINE bool find_list(QueryState& state) const {
    const U64 all = args_.exclude.count;
    const I64 begin = list_start(number_);
    const I64 end = list_start(number_ + 1);
    if (!is_valid_list(begin, end, static_cast<I64>(all), number_ == 0,
                       number_ + 1 == args_.batch)) {
      report(RequestFault::exclude_offsets, begin, end, all, kPadded);
      return false;
    }
    state.first_excluded = static_cast<U64>(begin);
    state.end_of_excluded = static_cast<U64>(end);
    bool is_sound = true;
    for (U64 i = state.first_excluded + lane_index(); i < state.end_of_excluded; i += kWarpSize) {
      const I64 row = integer_at(args_.exclude, i);
      if (row >= -1 && row < static_cast<I64>(args_.rows)) continue;
      report(RequestFault::excluded_row, row, 0, args_.rows, kPadded + i);
      is_sound = false;
    }
    return ballot(!is_sound) == 0;
  }

  /// As ref::query_sum. Exchanging halves adds the same pairs as the reference does.
  QJ_INLINE float sum() const {
    float partial = 0;
    for (U32 i = lane_index() % 16; i < Spec::kDim; i += 16) partial += values_[i];
    return reduce_lanes<16>(partial, Sum());
  }

  /// Narrow codes are spread to bytes by shifting whole words, which takes them out of order. So
  /// the weights are stored in that order too.
  QJ_INLINE static U32 place_of(U32 column) {
    constexpr U32 kPerByte = 8 / Spec::kBits;
    const U32 in_word = column % (4 * kPerByte);
    return column - in_word + in_word % kPerByte * 4 + in_word / kPerByte;
  }

  QJ_INLINE int round(double inverse_step) const {
    U8* weights = args_.weights + U64{block_index()} * kPadded;
    auto& parts = shared_memory<Array<bound::Rounding, kWarpSize>>();
    bound::Rounding own;
    for (U32 i = lane_index(); i < kPadded; i += kWarpSize)
      weights[place_of(i)] = static_cast<U8>(own.take(values_[i], inverse_step));
    parts[lane_index()] = own;
    sync_warp();
    bound::Rounding all;
    for (U32 lane = 0; lane < kWarpSize; ++lane) {
      all.lost += parts[lane].lost;
      all.reach += parts[lane].reach;
    }
    return all.start(Spec::kDim, (1 << Spec::kBits) - 1);
  }

  const SearchArgs& args_;
  U64 number_;
  float* values_;
};

}  // namespace quantjit::gpu
