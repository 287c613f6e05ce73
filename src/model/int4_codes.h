// How a file stores a linear layer's int4 weights. Each code is four bits in two's complement, from
// -8 to 7. A byte holds two codes, the first in its low half, and each row starts a new byte.
// A row of five codes:
//
//            byte 0          byte 1          byte 2
//     bits   7..4   3..0     7..4   3..0     7..4   3..0
//          +------+------+ +------+------+ +------+------+
//          |  c1  |  c0  | |  c3  |  c2  | |  0   |  c4  |
//          +------+------+ +------+------+ +------+------+
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/checks.h"

namespace quantjit::model {

constexpr std::size_t int4_row_bytes(std::size_t inputs) { return ceil_div(inputs, 2); }

/// `codes` is whole rows of `inputs` codes, with one code per byte.
inline std::vector<std::uint8_t> pack_int4(std::span<const std::int8_t> codes, std::size_t inputs) {
  const std::size_t row_bytes = int4_row_bytes(inputs);
  std::vector<std::uint8_t> bytes(codes.size() / inputs * row_bytes);
  for (std::size_t i = 0; i < codes.size(); ++i) {
    const std::size_t row = i / inputs;
    const std::size_t column = i % inputs;
    bytes[row * row_bytes + column / 2] |=
        static_cast<std::uint8_t>((codes[i] & 0xf) << (column % 2 * 4));
  }
  return bytes;
}

/// The inverse of `pack_int4`.
inline std::vector<std::int8_t> unpack_int4(std::span<const std::uint8_t> bytes,
                                            std::size_t inputs) {
  const std::size_t row_bytes = int4_row_bytes(inputs);
  std::vector<std::int8_t> codes(bytes.size() / row_bytes * inputs);
  for (std::size_t i = 0; i < codes.size(); ++i) {
    const std::size_t row = i / inputs;
    const std::size_t column = i % inputs;
    const int nibble = (bytes[row * row_bytes + column / 2] >> (column % 2 * 4)) & 0xf;
    codes[i] = static_cast<std::int8_t>(nibble < 8 ? nibble : nibble - 16);
  }
  return codes;
}

}  // namespace quantjit::model
