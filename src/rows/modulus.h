#pragma once

#include <algorithm>
#include <cstdint>

#include <quantjit/embedding_table.h>

namespace quantjit {

/// Remainders by multiplication. The reciprocal is (2^64 - 1) / divisor, rounded down, which is at
/// most 1 below 2^64 / divisor. So for any 64-bit value the quotient is right or one too small.
struct Modulus {
  static Modulus of(std::uint64_t divisor, IdMapping mapping = IdMapping::modulo) {
    const std::uint64_t at_least_one = std::max<std::uint64_t>(divisor, 1);
    const std::uint64_t excess = ~std::uint64_t{0} % at_least_one + 1;
    return {divisor, ~std::uint64_t{0} / at_least_one,
            mapping == IdMapping::signed_modulo ? at_least_one - excess : 0};
  }

  std::uint64_t reduce(std::uint64_t value) const {
    const auto quotient = static_cast<std::uint64_t>(__uint128_t{value} * reciprocal >> 64);
    return below_divisor(below_divisor(value - quotient * divisor) + (value >> 63) * correction);
  }

  /// The difference wraps unless the value is too large.
  std::uint64_t below_divisor(std::uint64_t value) const {
    return std::min(value, value - divisor);
  }

  std::uint64_t divisor = 0;
  std::uint64_t reciprocal = 0;
  /// A negative id that is read as unsigned is 2^64 too large. Adding this takes that away again.
  std::uint64_t correction = 0;
};

}  // namespace quantjit
