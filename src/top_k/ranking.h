// The order of a search's results, and the order in which it visits a table. The CPU and the GPU
// share this file.
#pragma once

#include "cuda/kernel_types.h"

namespace quantjit::ranking {

using gpu::I64;
using gpu::U32;
using gpu::U64;

/// A score and a row in one integer, which is greater for the better result. The upper half holds
/// the score's bits, changed so that they sort as the floats do. The lower half holds the row's
/// complement.
using Key = U64;

/// Row -1 with a score of minus infinity. Every real result is greater.
constexpr Key kMissing = U64{0x007fffff} << 32;

/// A row whose score is NaN is never a result.
constexpr Key key_of(U32 score_bits, U32 row) {
  const U32 sortable = score_bits ^ (score_bits >> 31 != 0 ? 0xffffffff : 0x80000000);
  return (score_bits & 0x7fffffff) > 0x7f800000 ? kMissing : U64{sortable} << 32 | ~row;
}

constexpr U32 score_bits_of(Key key) {
  return static_cast<U32>(key >> 32) ^ (key >> 63 != 0 ? 0x80000000 : 0xffffffff);
}

constexpr I64 row_of(Key key) { return key == kMissing ? -1 : I64{~static_cast<U32>(key)}; }

/// Queries must be smaller than this, so that no sum of their products with codes can overflow.
constexpr float kQueryLimit = 0x1p99F;

/// A search takes piece `i * stride % count` of a table as its i-th. That makes the first pieces a
/// fair sample. If it went from first to last, then in a table sorted by popularity every row could
/// displace one of the best so far.
constexpr U64 scattering_stride(U64 count) {
  const auto are_coprime = [](U64 a, U64 b) {
    while (b != 0) {
      const U64 rest = a % b;
      a = b;
      b = rest;
    }
    return a == 1;
  };
  U64 stride = count * 618 / 1000 + 1;  // The golden ratio spreads the pieces most evenly.
  while (!are_coprime(stride, count)) ++stride;
  return stride;
}

}  // namespace quantjit::ranking
