// 8-bit floats: a sign, some bits of exponent and the rest of mantissa, with subnormals.
#pragma once

#include <cstdint>
#include <optional>

#include "base/description.h"

namespace quantjit::ref {

/// What the codes with the largest exponent stand for.
enum class TopCodes {
  numbers,  ///< As in FBGEMM.
  one_nan,  ///< Numbers, but for the very last.
  ieee,     ///< Infinity, and then NaNs.
};

struct Float8Format {
  unsigned mantissa_bits() const { return 7 - exponent_bits; }

  unsigned exponent_bits = 0;  ///< Up to 7.
  int bias = 0;                ///< From 0 to 253.
  TopCodes top = TopCodes::numbers;
};

constexpr Float8Format kE4M3{4, 7, TopCodes::one_nan};
constexpr Float8Format kE5M2{5, 15, TopCodes::ieee};

/// Hardware converts no 8-bit floats. But a code whose mantissa is lined up with that of a wider
/// float is such a float, subnormals included, and is off only by a power of two. For e4m3:
///
///     code   s eeee mmm
///     fp16   s 0eeee mmm0000000      times 2^(15 - 7)
struct Float8Widening {
  explicit Float8Widening(const Float8Format& format);

  /// Otherwise it is fp32. Some cores are slow to multiply its subnormals, but fp16 has no room for
  /// five bits of exponent unless the top codes are IEEE's.
  bool is_via_float16;
  unsigned shift;      ///< To the left, of the sign-extended code.
  std::uint32_t mask;  ///< Clears the copies of the sign that the shift leaves behind.
  float factor;
};

float from_float8(std::uint8_t code, const Float8Format& format);

// These two are for kE4M3 and kE5M2.

/// The largest number plus half a step. Smaller magnitudes all fit.
float float8_limit(const Float8Format& format);
/// Rounds to nearest even. It is empty for a value that is too large, unless that is an infinity
/// and the format has one.
std::optional<std::uint8_t> to_float8(float value, const Float8Format& format);

}  // namespace quantjit::ref

template <>
inline constexpr auto quantjit::kSpellings<quantjit::ref::TopCodes> = spelled("numbers", "one_nan",
                                                                              "ieee");

template <>
inline constexpr auto quantjit::kFields<quantjit::ref::Float8Format> =
    fields(field("exponent_bits", &ref::Float8Format::exponent_bits),
           field("bias", &ref::Float8Format::bias), field("top", &ref::Float8Format::top));
