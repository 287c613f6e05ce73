#include "ref/floats.h"

#include <bit>
#include <cmath>

namespace quantjit::ref {

void store_float(void* data, FloatType type, std::size_t index, float value) {
  switch (type) {
    case FloatType::float32: return store(data, index, value);
    case FloatType::float16: return store(data, index, to_float16(value));
    case FloatType::bfloat16: return store(data, index, to_bfloat16(value));
  }
}

float round_to(FloatType type, float value) {
  if (type == FloatType::float32) return value;
  return type == FloatType::float16 ? to_float(to_float16(value)) : to_float(to_bfloat16(value));
}

float round_ties_away(float value) {
  if (std::isnan(value)) return value;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + 0x8000) & 0xffff0000);
}

void store_output(void* data, const OutputFormat& format, std::size_t index, float value) {
  if (format.scale_log2 != 0) value *= std::ldexp(1.0F, format.scale_log2);
  if (format.overflow == Overflow::saturate) {
    value = at_most(at_least(value, -kFloat16Max), kFloat16Max);
  }
  store_float(data, format.type, index, value);
}

float maximum(float a, float b) {
  if (std::isnan(a) || std::isnan(b)) return a + b;
  if (a == b) return std::signbit(a) ? b : a;
  return a > b ? a : b;
}

}  // namespace quantjit::ref
