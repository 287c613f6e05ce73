// Loads and stores of floats of any type, which round and clamp as src/ref/floats.h does.
#pragma once

#include "cuda/primitives.cuh"

namespace quantjit::gpu {

using Quad = Vector<float, 4>;

QJ_INLINE float infinity() { return as_float(0x7f800000); }
QJ_INLINE constexpr U32 size_of(Floats type) { return type == Floats::float32 ? 4 : 2; }
QJ_INLINE bool is_aligned(const void* address, U32 bytes) {
  return reinterpret_cast<U64>(address) % bytes == 0;
}

/// The T that lies `offset` bytes after `base`.
template <class T>
QJ_INLINE T& at(void* base, U64 offset) {
  return *reinterpret_cast<T*>(static_cast<U8*>(base) + offset);
}
template <class T>
QJ_INLINE const T& at(const void* base, U64 offset) {
  return *reinterpret_cast<const T*>(static_cast<const U8*>(base) + offset);
}

template <class T, U32 kSize>
QJ_INLINE Array<T, kSize> filled(T value) {
  Array<T, kSize> values;
  QJ_UNROLL
  for (U32 i = 0; i < kSize; ++i) values[i] = value;
  return values;
}

/// The activation. It passes NaN on, and leaves a zero's sign alone when the bound is zero too.
template <U32 kCount>
QJ_INLINE Array<float, kCount> clamped(Array<float, kCount> values, Clamp clamp) {
  if (!clamp.is_active) return values;
  QJ_UNROLL
  for (U32 i = 0; i < kCount; ++i) {
    const float value = clamp.min > values[i] ? clamp.min : values[i];
    values[i] = clamp.max < value ? clamp.max : value;
  }
  return values;
}

/// Value `i` of those that lie in these words.
template <U32 kWords>
QJ_INLINE float float_in(const Array<U32, kWords>& words, Floats type, U32 i) {
  if (type == Floats::float32) return as_float(words[i % kWords]);
  const U32 pair = words[i / 2];
  if (type == Floats::float16) return from_float16(static_cast<U16>(pair >> i % 2 * 16));
  return as_float(i % 2 == 0 ? pair << 16 : pair & 0xffff0000);
}

QJ_INLINE float load_float(const void* data, Floats type, U64 index) {
  if (type == Floats::float32) return at<float>(data, 4 * index);
  return float_in(Array<U32, 1>{{at<U16>(data, 2 * index)}}, type, 0);
}

/// Moves words between registers and global memory, up to four at a time. The address must be
/// aligned for that.
template <U32 kWords>
struct Words {
  static constexpr U32 kAtOnce = least(kWords, 4U);
  static constexpr U32 kAlignment = 4 * kAtOnce;

  QJ_INLINE static Array<U32, kWords> load(const void* from) {
    Array<U32, kWords> words;
    QJ_UNROLL
    for (U32 i = 0; i < kWords; i += kAtOnce) {
      const auto part = read_whole(&at<Vector<U32, kAtOnce>>(from, 4 * i));
      QJ_UNROLL
      for (U32 j = 0; j < kAtOnce; ++j) words[i + j] = part[j];
    }
    return words;
  }

  QJ_INLINE static void store(void* to, const Array<U32, kWords>& words) {
    QJ_UNROLL
    for (U32 i = 0; i < kWords; i += kAtOnce) {
      Vector<U32, kAtOnce> part;
      QJ_UNROLL
      for (U32 j = 0; j < kAtOnce; ++j) part[j] = words[i + j];
      write_whole(&at<Vector<U32, kAtOnce>>(to, 4 * i), part);
    }
  }
};

/// Reads up to kCount values, and gives zeros for those from `count` on.
template <U32 kCount, Floats kType>
QJ_INLINE Array<float, kCount> load_floats(const void* from, U32 count) {
  using Memory = Words<kCount * size_of(kType) / 4>;
  Array<float, kCount> values;
  if (count >= kCount && is_aligned(from, Memory::kAlignment)) {
    const auto words = Memory::load(from);
    QJ_UNROLL
    for (U32 i = 0; i < kCount; ++i) values[i] = float_in(words, kType, i);
  } else {
    QJ_UNROLL
    for (U32 i = 0; i < kCount; ++i) values[i] = i < count ? load_float(from, kType, i) : 0;
  }
  return values;
}

/// Writes the first `count` of the elements that lie in these words, or all of them.
template <class Element, U32 kWords>
QJ_INLINE void store_elements(void* to, const Array<U32, kWords>& words, U32 count) {
  constexpr U32 kPerWord = 4 / sizeof(Element);
  if (count >= kWords * kPerWord && is_aligned(to, Words<kWords>::kAlignment))
    return Words<kWords>::store(to, words);
  QJ_UNROLL
  for (U32 i = 0; i < kWords * kPerWord; ++i) {
    if (i < count)
      static_cast<Element*>(to)[i] = static_cast<Element>(words[i / kPerWord] >> i % kPerWord * 16);
  }
}

template <Floats kType, U32 kCount>
QJ_INLINE Array<U32, kCount * size_of(kType) / 4> packed(const Array<float, kCount>& values) {
  Array<U32, kCount * size_of(kType) / 4> words;
  QJ_UNROLL
  for (U32 i = 0; i < kCount * size_of(kType) / 4; ++i) {
    if constexpr (kType == Floats::float32) {
      words[i] = as_bits(values[i]);
    } else if constexpr (kType == Floats::float16) {
      words[i] = to_float16_pair(values[2 * i], values[2 * i + 1]);
    } else {
      words[i] = to_bfloat16_pair(values[2 * i], values[2 * i + 1]);
    }
  }
  return words;
}

/// Writes the first `count` values, or all of them, from element `index` of `out` on.
template <U32 kCount>
QJ_INLINE void store_floats(void* out, Floats type, U64 index, const Array<float, kCount>& values,
                            U32 count) {
  if (type == Floats::float32)
    return store_elements<U32>(static_cast<U32*>(out) + index, packed<Floats::float32>(values),
                               count);
  store_elements<U16>(
      static_cast<U16*>(out) + index,
      type == Floats::float16 ? packed<Floats::float16>(values) : packed<Floats::bfloat16>(values),
      count);
}

/// The same after the rule's scale and saturation.
template <U32 kCount>
QJ_INLINE void store_output(void* out, const OutputRule& rule, U64 index,
                            Array<float, kCount> values, U32 count) {
  if (rule.is_scaled) {
    QJ_UNROLL
    for (U32 i = 0; i < kCount; ++i) values[i] *= rule.factor;
    values = clamped(values, {-rule.limit, rule.limit, true});
  }
  store_floats(out, rule.type, index, values, count);
}

}  // namespace quantjit::gpu
