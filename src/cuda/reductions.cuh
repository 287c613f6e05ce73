// Exchanges and reductions among the threads of a warp or a block.
#pragma once

#include "cuda/primitives.cuh"

namespace quantjit::gpu {

QJ_INLINE U32 lane_index() { return thread_index() % kWarpSize; }
QJ_INLINE U32 warp_index() { return thread_index() / kWarpSize; }

QJ_INLINE float shuffle(float value, U32 lane) { return as_float(shuffle(as_bits(value), lane)); }
QJ_INLINE U64 shuffle(U64 value, U32 lane) {
  const U32 low = shuffle(static_cast<U32>(value), lane);
  return U64{shuffle(static_cast<U32>(value >> 32), lane)} << 32 | low;
}

struct Sum {
  template <class T>
  QJ_INLINE T operator()(T a, T b) const {
    return a + b;
  }
};
struct Maximum {
  QJ_INLINE float operator()(float a, float b) const { return maximum(a, b); }
};
struct Minimum {
  QJ_INLINE float operator()(float a, float b) const { return minimum(a, b); }
};

/// Combines the values of each run of kLanes lanes, and gives all of them the result. The order is
/// not the reference's, so it is for operations that do not round.
template <U32 kLanes, class T, class Combine>
QJ_INLINE T reduce_lanes(T value, Combine combine) {
  QJ_UNROLL
  for (U32 distance = kLanes / 2; distance != 0; distance /= 2)
    value = combine(value, shuffle(value, lane_index() ^ distance));
  return value;
}

/// The same for a block. It uses a T for each warp at the start of the shared memory.
template <U32 kThreads, class T, class Combine>
QJ_INLINE T reduce_block(T value, Combine combine) {
  constexpr U32 kWarps = kThreads / kWarpSize;
  value = reduce_lanes<kWarpSize>(value, combine);
  if constexpr (kWarps > 1) {
    auto& by_warp = shared_memory<Array<T, kWarps>>();
    if (lane_index() == 0) by_warp[warp_index()] = value;
    sync_block();
    value = by_warp[0];
    QJ_UNROLL
    for (U32 warp = 1; warp < kWarps; ++warp) value = combine(value, by_warp[warp]);
    sync_block();
  }
  return value;
}

}  // namespace quantjit::gpu
