#include <bit>
#include <cmath>
#include <cstdint>

#include <quantjit/types.h>

namespace quantjit {
namespace {

constexpr std::uint32_t kSignBit = 0x80000000;
constexpr std::uint32_t kInfinity = 0x7f800000;
constexpr std::uint32_t kRebias = (127 - 15) << 23;  // Between fp32's and fp16's exponents.

std::uint32_t shift_rounding_to_even(std::uint32_t value, std::uint32_t shift) {
  const std::uint32_t odd = (value >> shift) & 1;
  return (value + (1U << (shift - 1)) - 1 + odd) >> shift;
}

// Integer arithmetic only, so that the floating-point environment cannot change it.
std::uint32_t float16_magnitude(std::uint32_t magnitude) {
  if (magnitude > kInfinity) return 0x7e00;
  const std::uint32_t exponent = magnitude >> 23;
  if (exponent >= 127 + 16) return 0x7c00;
  if (exponent >= 127 - 14) return shift_rounding_to_even(magnitude - kRebias, 13);
  if (exponent < 127 - 25) return 0;
  return shift_rounding_to_even((magnitude & 0x7fffff) | 0x800000, 126 - exponent);
}

}  // namespace

Float16 to_float16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return {
      static_cast<std::uint16_t>((bits & kSignBit) >> 16 | float16_magnitude(bits & ~kSignBit))};
}

BFloat16 to_bfloat16(float value) {
  if (std::isnan(value)) return {0x7fc0};
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return {static_cast<std::uint16_t>(shift_rounding_to_even(bits, 16))};
}

float to_float(Float16 value) {
  const std::uint32_t sign = (value.bits & 0x8000U) << 16;
  const std::uint32_t magnitude = value.bits & 0x7fffU;
  if (magnitude >= 0x7c00) return std::bit_cast<float>(sign | kInfinity | magnitude << 13);
  if (magnitude >= 0x0400) return std::bit_cast<float>(sign | ((magnitude << 13) + kRebias));
  const float subnormal = static_cast<float>(magnitude) * 0x1p-24F;
  return sign != 0 ? -subnormal : subnormal;
}

float to_float(BFloat16 value) { return std::bit_cast<float>(std::uint32_t{value.bits} << 16); }

}  // namespace quantjit
