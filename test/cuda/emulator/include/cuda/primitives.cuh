// src/cuda/primitives.cuh for a CPU, written from the PTX manual. That file explains each function.
#pragma once

#include "cuda/kernel_types.h"
#include "runtime.h"

#define QJ_KERNEL(name, threads, blocks_per_sm, Args, ...) \
  extern "C" void name(const void* args) { __VA_ARGS__(*static_cast<const Args*>(args)); }
#define QJ_INLINE inline
#define QJ_NOINLINE
#define QJ_UNROLL
#define QJ_NO_UNROLL

/// The emulator sets this when it loads the kernels.
extern "C" {
[[gnu::used]] inline const quantjit::emulator::Runtime* emulator_runtime;
}

namespace quantjit::gpu {

inline U32 thread_index() { return emulator_runtime->thread; }
inline U32 block_index() { return emulator_runtime->block; }
inline void sync_block() { emulator_runtime->barrier(false); }
inline bool any_in_block(bool value) { return emulator_runtime->barrier(value); }

inline U32 shuffle(U32 value, U32 lane) {
  return emulator_runtime->exchange({{value}})[lane % kWarpSize].words[0];
}

inline U32 ballot(bool value) {
  const emulator::Offer* offers = emulator_runtime->exchange({{value ? 1U : 0U}});
  U32 bits = 0;
  for (U32 lane = 0; lane < kWarpSize; ++lane) bits |= offers[lane].words[0] << lane;
  return bits;
}

inline U32 warp_max(U32 value) {
  const emulator::Offer* offers = emulator_runtime->exchange({{value}});
  for (U32 lane = 0; lane < kWarpSize; ++lane) value = greatest(value, offers[lane].words[0]);
  return value;
}

inline void sync_warp() { emulator_runtime->exchange({}); }

template <class T>
T& shared_memory() {
  return *static_cast<T*>(emulator_runtime->shared_memory);
}

inline float as_float(U32 bits) { return __builtin_bit_cast(float, bits); }
inline U32 as_bits(float value) { return __builtin_bit_cast(U32, value); }
inline float fused(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fused(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline double square_root(double value) { return __builtin_sqrt(value); }
inline U64 multiply_high(U64 a, U64 b) { return static_cast<U64>(__uint128_t{a} * b >> 64); }
inline U32 count_bits(U32 value) { return static_cast<U32>(__builtin_popcount(value)); }
inline U32 lowest_set_bit(U64 value) { return static_cast<U32>(__builtin_ctzll(value)); }

inline U32 pick_bytes(U32 low, U32 high, U32 selector) {
  const U64 bytes = U64{high} << 32 | low;
  U32 picked = 0;
  for (U32 i = 0; i < 4; ++i)
    picked |= U32{static_cast<U8>(bytes >> 8 * (selector >> 4 * i & 7))} << 8 * i;
  return picked;
}

inline float maximum(float a, float b) {
  if (__builtin_isunordered(a, b)) return as_float(0x7fffffff);
  return a == b ? as_float(as_bits(a) & as_bits(b)) : greatest(a, b);
}
inline float minimum(float a, float b) { return -maximum(-a, -b); }

inline float from_float16(U16 bits) { return emulator_runtime->from_float16(bits); }
inline U32 to_float16_pair(float low, float high) {
  return emulator_runtime->to_16_bits(high, false) << 16 | emulator_runtime->to_16_bits(low, false);
}
inline U32 to_bfloat16_pair(float low, float high) {
  return emulator_runtime->to_16_bits(high, true) << 16 | emulator_runtime->to_16_bits(low, true);
}

template <class T>
T read_only(const T* address) {
  return *address;
}

inline Vector<U32, 4> read_whole(const Vector<U32, 4>* address) { return *address; }
template <U32 kWords>
void write_whole(Vector<U32, kWords>* address, Vector<U32, kWords> words) {
  *address = words;
}

// Only one emulated thread runs at a time, and none is interrupted.

template <class T>
T replaced(T* address, T value) {
  const T old = *address;
  *address = value;
  return old;
}
inline U64 atomic_add(U64* address, U64 value) { return replaced(address, *address + value); }
inline U32 atomic_increment(U32* address) { return replaced(address, *address + 1); }
inline U64 atomic_max(U64* address, U64 value) {
  return replaced(address, greatest(*address, value));
}
inline U32 atomic_exchange(U32* address, U32 value) { return replaced(address, value); }
inline void fence() {}

inline void start_copy(void* to, const void* from, bool is_real = true) {
  emulator_runtime->start_copy(to, is_real ? from : nullptr);
}
inline void end_copy_group() { emulator_runtime->end_copy_group(); }
template <U32 kNewest>
void await_copies() {
  emulator_runtime->await_copies(kNewest);
}

inline Array<U32, 4> load_matrices(const void* row) {
  const auto own = *static_cast<const Vector<U32, 4>*>(row);
  const emulator::Offer* rows = emulator_runtime->exchange({{own[0], own[1], own[2], own[3]}});
  const U32 lane = thread_index() % kWarpSize;
  Array<U32, 4> words;
  for (U32 i = 0; i < 4; ++i) words[i] = rows[8 * i + lane / 4].words[lane % 4];
  return words;
}

// Lane 4g + t has bytes 4t to 4t + 3 of each half of the depth: of rows g and g + 8 in `a`, and of
// column g in b0 and b1.
inline void multiply_bytes(Array<U32, 4>& sums, const Array<U32, 4>& a, U32 b0, U32 b1) {
  const emulator::Offer* lanes = emulator_runtime->exchange({{a[0], a[1], a[2], a[3], b0, b1}});
  const U32 lane = thread_index() % kWarpSize;
  for (U32 i = 0; i < 4; ++i) {
    const U32 column = lane % 4 * 2 + i % 2;
    for (U32 k = 0; k < 32; ++k) {
      const U32 input = lanes[lane / 4 * 4 + k % 16 / 4].words[i / 2 + k / 16 * 2] >> k % 4 * 8;
      const U32 weight = lanes[column * 4 + k % 16 / 4].words[4 + k / 16] >> k % 4 * 8;
      sums[i] += static_cast<U32>(static_cast<U8>(input) * static_cast<signed char>(weight));
    }
  }
}

inline void publish_to_tensor_cores() {}

inline void multiply_shared_bytes(Array<Array<U32, 4>, 16>& sums, const void* a, const void* b) {
  const auto byte = [](const void* matrix, U32 row, U32 k) {
    return static_cast<const U8*>(matrix)[128 * row + (k ^ row % 8 * 16)];
  };
  const U32 lane = thread_index() % kWarpSize;
  for (U32 i = 0; i < 64; ++i) {
    const U32 row = thread_index() / kWarpSize % 4 * 16 + lane / 4 + i % 4 / 2 * 8;
    const U32 column = i / 4 * 8 + lane % 4 * 2 + i % 2;
    for (U32 k = 0; k < 128; ++k)
      sums[i / 4][i % 4] +=
          static_cast<U32>(byte(a, row, k) * static_cast<signed char>(byte(b, column, k)));
  }
}

}  // namespace quantjit::gpu
