#include "ref/float8.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include <quantjit/types.h>

namespace quantjit::ref {
namespace {

constexpr unsigned kFloat8Sign = 0x80;
constexpr unsigned kFloat8Nan = 0x7f;
constexpr unsigned kE5M2Infinity = 0x7c;

unsigned largest_number(const Float8Format& format) {
  return (format.top == TopCodes::ieee ? kE5M2Infinity : kFloat8Nan) - 1;
}

}  // namespace

// With a bias over 141, the factor from fp16 would itself be subnormal.
Float8Widening::Float8Widening(const Float8Format& format)
    : is_via_float16((format.exponent_bits < 5 && format.bias <= 141) ||
                     format.top == TopCodes::ieee),
      shift((is_via_float16 ? 10 : 23) - format.mantissa_bits()),
      mask((is_via_float16 ? 0x8000 : 0x80000000) | 0x7fU << shift),
      factor(std::ldexp(1.0F, (is_via_float16 ? 15 : 127) - format.bias)) {}

float from_float8(std::uint8_t code, const Float8Format& format) {
  if (format.top == TopCodes::one_nan && (code & kFloat8Nan) == kFloat8Nan)
    return std::numeric_limits<float>::quiet_NaN();
  const Float8Widening widening(format);
  const std::uint32_t extended = code < kFloat8Sign ? code : code | 0xffffff00;
  const std::uint32_t bits = extended << widening.shift & widening.mask;
  return widening.factor * (widening.is_via_float16
                                ? to_float(Float16{static_cast<std::uint16_t>(bits)})
                                : std::bit_cast<float>(bits));
}

float float8_limit(const Float8Format& format) {
  const auto code = static_cast<std::uint8_t>(largest_number(format));
  const float largest = from_float8(code, format);
  return largest + (largest - from_float8(static_cast<std::uint8_t>(code - 1), format)) / 2;
}

std::optional<std::uint8_t> to_float8(float value, const Float8Format& format) {
  const unsigned sign = std::signbit(value) ? kFloat8Sign : 0;
  if (std::isnan(value)) return sign | kFloat8Nan;
  if (std::isinf(value) && format.top == TopCodes::ieee) return sign | kE5M2Infinity;
  if (std::isinf(value)) return std::nullopt;
  // Each exponent has as many codes as the mantissa can count, and the least has twice as many.
  const int least = 1 - format.bias;
  const int exponent = value == 0 ? least : std::max(std::ilogb(value), least);
  const int bits = static_cast<int>(format.mantissa_bits());
  const float steps = std::nearbyint(std::ldexp(std::abs(value), bits - exponent));
  const auto code = static_cast<unsigned>(((exponent - least) << bits) + static_cast<int>(steps));
  if (code > largest_number(format)) return std::nullopt;
  return sign | code;
}

}  // namespace quantjit::ref
