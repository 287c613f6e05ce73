// Types that the host and the GPU's kernels share. NVRTC has no standard library, so this file and
// the others that kernels include use none.
#pragma once

namespace quantjit::gpu {

using U8 = unsigned char;
using U16 = unsigned short;
using U32 = unsigned;
using U64 = unsigned long long;
using I64 = long long;

constexpr U32 kWarpSize = 32;

template <class T>
constexpr T least(T a, T b) {
  return b < a ? b : a;
}

template <class T>
constexpr T greatest(T a, T b) {
  return a < b ? b : a;
}

/// How many pieces of `size` it takes to hold `count`.
template <class T>
constexpr T pieces(T count, U32 size) {
  return (count + size - 1) / size;
}

template <class T, U32 kSize>
struct Array {
  constexpr T& operator[](U32 i) { return items[i]; }
  constexpr const T& operator[](U32 i) const { return items[i]; }

  T items[kSize];  // NOLINT(*-c-arrays)
};

/// An array that is loaded and stored up to 16 bytes at a time.
template <class T, U32 kSize>
struct alignas(least<U64>(sizeof(T) * kSize, 16)) Vector : Array<T, kSize> {};

/// It has the values of FloatType.
enum class Floats { float32, float16, bfloat16 };

struct Clamp {
  float min;
  float max;
  bool is_active;
};

/// An OutputFormat. If `is_scaled`, a result is multiplied by `factor` and clamped to +-`limit`.
struct OutputRule {
  Floats type;
  bool is_scaled;
  float factor;
  float limit;
};

}  // namespace quantjit::gpu
