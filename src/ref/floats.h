// Scalar loads, stores and comparisons, as every kernel must reproduce them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include <quantjit/types.h>

namespace quantjit::ref {

constexpr float kFloat16Max = 65504.0F;

/// Element `index` of an array that may be unaligned.
template <class T>
T load(const void* data, std::size_t index = 0) {
  T value;
  std::memcpy(&value, static_cast<const char*>(data) + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void store(void* data, std::size_t index, T value) {
  std::memcpy(static_cast<char*>(data) + index * sizeof(T), &value, sizeof(T));
}

inline float load_float(const void* data, FloatType type, std::size_t index) {
  if (type == FloatType::float32) return load<float>(data, index);
  return type == FloatType::float16 ? to_float(load<Float16>(data, index))
                                    : to_float(load<BFloat16>(data, index));
}

/// Consecutive floats of any type.
struct SourceRow {
  const void* data;
  FloatType type;
  std::size_t size;

  float operator[](std::size_t index) const { return load_float(data, type, index); }
};

inline std::int64_t load_index(const void* data, IndexType type, std::size_t index) {
  return type == IndexType::int32 ? load<std::int32_t>(data, index)
                                  : load<std::int64_t>(data, index);
}

void store_float(void* data, FloatType type, std::size_t index, float value);

/// `value`, rounded to the precision of `type`.
float round_to(FloatType type, float value);

/// `value`, rounded to the precision of bf16 as FBGEMM does it: ties go away from zero.
float round_ties_away(float value);

/// Applies the format's scale and overflow rule, then stores.
void store_output(void* data, const OutputFormat& format, std::size_t index, float value);

/// Clamps. They pass NaN on, and leave a zero's sign alone when the bound is zero too.
inline float at_least(float value, float bound) { return bound > value ? bound : value; }
inline float at_most(float value, float bound) { return bound < value ? bound : value; }

inline float activate(float value, const Activation& activation) {
  return at_most(at_least(value, activation.min), activation.max);
}

/// IEEE 754's maximum: NaN wins, and +0 is above -0.
float maximum(float a, float b);

}  // namespace quantjit::ref
