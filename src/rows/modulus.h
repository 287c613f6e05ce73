#pragma once

#include <algorithm>
#include <cstdint>

namespace quantjit {

/// Remainders by multiplication. The reciprocal is (2^64 - 1) / divisor, rounded down, which is at
/// most 1 below 2^64 / divisor. So for any 64-bit value the quotient is right or one too small.
struct Modulus {
  static Modulus of(std::uint64_t divisor) {
    return {divisor, ~std::uint64_t{0} / std::max<std::uint64_t>(divisor, 1)};
  }

  std::uint64_t reduce(std::uint64_t value) const {
    const auto quotient = static_cast<std::uint64_t>(__uint128_t{value} * reciprocal >> 64);
    const std::uint64_t rest = value - quotient * divisor;
    return std::min(rest, rest - divisor);  // The difference wraps unless `rest` is too large.
  }

  std::uint64_t divisor = 0;
  std::uint64_t reciprocal = 0;
};

}  // namespace quantjit
