// An upper bound on a quantized row's score, from an integer product. The CPU and the GPU share
// this file, and docs/reference/top_k_bound.md proves the bound.
//
// The query is divided by a step and rounded to 8-bit weights. A row cannot reach a given score if
//
//     fma(scale, float(start + weights . codes), fma(bias, scaled_sum, offset))
//
// has its sign bit set. `start` covers what the rounding of the query may have lost, and `offset`
// is that score in steps, negated, with a margin for all the rounding of floats.
#pragma once

#include "cuda/kernel_types.h"

namespace quantjit::bound {

/// In wider rows the integer sum could overflow.
constexpr gpu::U32 kWidestRow = 1 << 14;

/// The bound holds for a row if its scale is not negative, and both terms are less than 2^40. Then
/// this is 0. `terms` has the scale's bits in its low half, and the bias's in its high half.
constexpr gpu::U64 flaws_of_row(gpu::U64 terms) {
  constexpr gpu::U64 kBothHalves = 0x100000001;
  constexpr gpu::U64 kRoomBelowTopBit = 0x80000000 - ((127 + 40) << 23);
  terms &= ~gpu::U64{0} >> 1;
  return (terms | (terms + kRoomBelowTopBit * kBothHalves)) & 0x80000000 * kBothHalves;
}

constexpr double magnitude(double value) { return value < 0 ? -value : value; }

/// The inverse of the step, for a query with this largest magnitude. It is 0 if the bound does not
/// hold for the query, and then it discards no row.
constexpr double inverse_step(float largest, int top_weight) {
  return largest >= 0x1p-40F && largest <= 0x1p40F ? top_weight / double{largest} : 0;
}

/// Rounds a query's values, and sums what `start` needs to know about them.
struct Rounding {
  constexpr int take(float value, double inverse) {
    const double steps = value * inverse;
    const auto weight = static_cast<int>(steps + (steps < 0 ? -0.5 : 0.5));
    lost += gpu::greatest(steps - weight, 0.0);
    reach += magnitude(weight) + 1;
    return weight;
  }

  /// `top_code` is the largest code that the table's format has.
  constexpr int start(gpu::U32 dim, int top_code) const {
    const double float_errors = (gpu::pieces(dim, 16) + 20) * 0x1p-23 * reach;
    return static_cast<int>(top_code * (lost + float_errors)) + 2;
  }

  double lost = 0;   ///< By the values that were rounded down.
  double reach = 0;  ///< At least the sum of the values' magnitudes, in steps.
};

constexpr float scaled_sum(float query_sum, double inverse) {
  return static_cast<float>(query_sum * inverse);
}

constexpr float offset(float score, double inverse) {
  if (inverse == 0) return 1;
  const double steps = gpu::least(gpu::greatest(score * inverse, -0x1p120), 0x1p120);
  return static_cast<float>(0x1p-19 * magnitude(steps) + 0x1p-70 - steps);
}

}  // namespace quantjit::bound
