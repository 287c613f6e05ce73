// All that the kernels use of CUDA beyond plain C++. NVRTC is told that every function is a device
// function. test/cuda/emulator has a second version of this file, with which the kernels run on a
// CPU. All 32 lanes must reach an operation on a warp together.
#pragma once

#include "cuda/kernel_types.h"

/// Defines the entry point `name`, which passes its argument to the function at the end.
#define QJ_KERNEL(name, threads, blocks_per_sm, Args, ...)             \
  extern "C" __global__ void __launch_bounds__(threads, blocks_per_sm) \
      name(const __grid_constant__ Args args) {                        \
    __VA_ARGS__(args);                                                 \
  }
#define QJ_INLINE __forceinline__
#define QJ_NOINLINE __noinline__
#define QJ_UNROLL _Pragma("unroll")
#define QJ_NO_UNROLL _Pragma("unroll 1")

namespace quantjit::gpu {

// Threads. Grids and blocks have one dimension.

constexpr U32 kAllLanes = 0xffffffff;

QJ_INLINE U32 thread_index() { return threadIdx.x; }
QJ_INLINE U32 block_index() { return blockIdx.x; }
QJ_INLINE void sync_block() { __syncthreads(); }
/// Also a barrier.
QJ_INLINE bool any_in_block(bool value) { return __syncthreads_or(value) != 0; }
QJ_INLINE U32 shuffle(U32 value, U32 lane) { return __shfl_sync(kAllLanes, value, lane); }
QJ_INLINE U32 ballot(bool value) { return __ballot_sync(kAllLanes, value); }
QJ_INLINE U32 warp_max(U32 value) { return __reduce_max_sync(kAllLanes, value); }
QJ_INLINE void sync_warp() { __syncwarp(); }

template <class T>
QJ_INLINE T& shared_memory() {
  extern __shared__ __align__(1024) U8 block_memory[];
  return *reinterpret_cast<T*>(block_memory);
}

// Arithmetic.

QJ_INLINE float as_float(U32 bits) { return __uint_as_float(bits); }
QJ_INLINE U32 as_bits(float value) { return __float_as_uint(value); }
QJ_INLINE float fused(float a, float b, float c) { return __fmaf_rn(a, b, c); }
QJ_INLINE double fused(double a, double b, double c) { return __fma_rn(a, b, c); }
QJ_INLINE double square_root(double value) { return __dsqrt_rn(value); }
QJ_INLINE U64 multiply_high(U64 a, U64 b) { return __umul64hi(a, b); }
QJ_INLINE U32 count_bits(U32 value) { return __popc(value); }
QJ_INLINE U32 lowest_set_bit(U64 value) { return __ffsll(value) - 1; }
/// Each of the low four nibbles of `selector` picks one of the eight bytes of `low` and `high`.
QJ_INLINE U32 pick_bytes(U32 low, U32 high, U32 selector) {
  return __byte_perm(low, high, selector);
}

/// In this maximum and minimum, NaN wins, and +0 is above -0.
QJ_INLINE float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
QJ_INLINE float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

QJ_INLINE float from_float16(U16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
QJ_INLINE U32 to_float16_pair(float low, float high) {
  U32 bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}
QJ_INLINE U32 to_bfloat16_pair(float low, float high) {
  U32 bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

// Global memory. `read_only` is for memory that no kernel writes while this one runs.

template <class T>
QJ_INLINE T read_only(const T* address) {
  return __ldg(address);
}
QJ_INLINE Vector<U32, 2> read_only(const Vector<U32, 2>* address) {
  Vector<U32, 2> words;
  asm volatile("ld.global.nc.v2.u32 {%0, %1}, [%2];"
               : "=r"(words[0]), "=r"(words[1])
               : "l"(address));
  return words;
}
QJ_INLINE Vector<U32, 4> read_only(const Vector<U32, 4>* address) {
  Vector<U32, 4> words;
  asm volatile("ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(address));
  return words;
}

// The compiler may split a plain load or store of a vector, to share code with a branch for the
// unaligned case. The functions below stay single instructions.
QJ_INLINE Vector<U32, 4> read_whole(const Vector<U32, 4>* address) {
  Vector<U32, 4> words;
  asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(address));
  return words;
}
QJ_INLINE void write_whole(Vector<U32, 1>* address, Vector<U32, 1> words) { *address = words; }
QJ_INLINE void write_whole(Vector<U32, 2>* address, Vector<U32, 2> words) {
  asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(address), "r"(words[0]), "r"(words[1]));
}
QJ_INLINE void write_whole(Vector<U32, 4>* address, Vector<U32, 4> words) {
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(words[0]),
               "r"(words[1]), "r"(words[2]), "r"(words[3]));
}

// Atomic operations, which return the old value.
QJ_INLINE U64 atomic_add(U64* address, U64 value) { return atomicAdd(address, value); }
QJ_INLINE U32 atomic_increment(U32* address) { return atomicAdd(address, 1); }
QJ_INLINE U64 atomic_max(U64* address, U64 value) { return atomicMax(address, value); }
QJ_INLINE U32 atomic_exchange(U32* address, U32 value) { return atomicExch(address, value); }
QJ_INLINE void fence() { __threadfence(); }

// Copies from global to shared memory, which run in the background in groups.

QJ_INLINE U32 shared_address(const void* pointer) {
  return static_cast<U32>(__cvta_generic_to_shared(pointer));
}

/// Copies 16 bytes, or writes 16 zeros and reads nothing.
QJ_INLINE void start_copy(void* to, const void* from, bool is_real = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(is_real ? 16 : 0)
               : "memory");
}
QJ_INLINE void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }
/// Waits for all of this thread's groups but the newest few.
template <U32 kNewest>
QJ_INLINE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kNewest) : "memory");
}

// Tensor cores.

/// Loads four matrices of 8 x 16 bytes from shared memory. Lane 8i + r points at row r of matrix i,
/// and lane 4r + c gets word c of row r of each.
QJ_INLINE Array<U32, 4> load_matrices(const void* row) {
  Array<U32, 4> words;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row))
               : "memory");
  return words;
}

/// Adds the product of 16 x 32 unsigned bytes and 32 x 8 signed ones to 16 x 8 sums.
QJ_INLINE void multiply_bytes(Array<U32, 4>& sums, const Array<U32, 4>& a, U32 b0, U32 b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Compute capability 9.0 only. Four adjacent warps multiply matrices that lie in the shared memory,
// as rows of 128 bytes whose chunk c of row r is at c ^ (r % 8), from a multiple of 1024 bytes on.

/// Lets the tensor cores see what this thread has written to the shared memory.
QJ_INLINE void publish_to_tensor_cores() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

QJ_INLINE U64 describe_matrix(const void* start) {
  constexpr U64 kSwizzledRowsOf128Bytes = U64{1} << 62 | U64{1024 / 16} << 32 | 1 << 16;
  return kSwizzledRowsOf128Bytes | shared_address(start) % (1 << 18) / 16;
}

#define QJ_FRAGMENT(i) "+r"(sums[i][0]), "+r"(sums[i][1]), "+r"(sums[i][2]), "+r"(sums[i][3])
#define QJ_FRAGMENTS(i) QJ_FRAGMENT(i), QJ_FRAGMENT(i + 1), QJ_FRAGMENT(i + 2), QJ_FRAGMENT(i + 3)
#define QJ_ALL_FRAGMENTS QJ_FRAGMENTS(0), QJ_FRAGMENTS(4), QJ_FRAGMENTS(8), QJ_FRAGMENTS(12)

/// Adds the product of 64 rows of unsigned bytes and 128 rows of signed ones to the sums. Each warp
/// has 16 rows of those, as fragments like those of `multiply_bytes`.
QJ_INLINE void multiply_shared_bytes(Array<Array<U32, 4>, 16>& sums, const void* a, const void* b) {
  asm volatile("wgmma.fence.sync.aligned;" : QJ_ALL_FRAGMENTS::"memory");
  QJ_UNROLL
  for (U32 depth = 0; depth < 128; depth += 32) {
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n128k32.s32.u8.s8 {%0, %1, %2, %3, %4, %5, %6, %7, %8, "
        "%9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, "
        "%27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, "
        "%45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, "
        "%63}, %64, %65, 1;"
        : QJ_ALL_FRAGMENTS
        : "l"(describe_matrix(a) + depth / 16), "l"(describe_matrix(b) + depth / 16));
  }
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
               : QJ_ALL_FRAGMENTS::"memory");
}

}  // namespace quantjit::gpu
