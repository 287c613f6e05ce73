// A table's digest is a sum over its rows, modulo 2^64. So it can follow an update at the cost of
// the changed rows alone. Deltas store it, so it may never change; docs/reference/deltas.md defines
// it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "ref/row_geometry.h"

namespace quantjit {

/// Each step is one to one, so a change within a single word always changes the result. One
/// multiplication would pass a flipped top bit on as it is, for the next word to cancel.
inline std::uint64_t mix_digest(std::uint64_t state, std::uint64_t word) {
  constexpr std::uint64_t kFactor = 0xd6e8feb86659fd93;
  state = (state ^ word) * kFactor;
  state = (state ^ state >> 32) * kFactor;
  return state ^ state >> 32;
}

inline std::uint64_t row_digest(std::uint64_t number, std::span<const std::uint8_t> row) {
  std::uint64_t state = mix_digest(0, ~number);
  std::uint64_t word = 0;
  for (; row.size() >= sizeof(word); row = row.subspan(sizeof(word))) {
    std::memcpy(&word, row.data(), sizeof(word));
    state = mix_digest(state, word);
  }
  word = 0;
  for (std::size_t i = 0; i < row.size(); ++i) word |= std::uint64_t{row[i]} << 8 * i;
  return mix_digest(mix_digest(state, word), 0);
}

/// The part of a table's digest that stands for its format. The stride is left out.
inline std::uint64_t format_digest(const ref::RowGeometry& row) {
  return mix_digest(mix_digest(mix_digest(0, row.dim), static_cast<std::uint64_t>(row.format)),
                    row.values_offset);
}

/// A keyed table's digest also has this part. Its rows count with their keys as their numbers.
inline std::uint64_t default_row_digest(std::span<const std::uint8_t> row_or_nothing) {
  return mix_digest(row_digest(0, row_or_nothing), 1);
}

}  // namespace quantjit
