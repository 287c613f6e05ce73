// Weights with headroom let a kernel add up byte products in 16 bits, and still be exact.
//
// A kernel takes the inputs four at a time, and a chain is `length` such groups. Each chain has two
// 16-bit sums, called lanes, and each lane takes one half of every group. For a length of 2:
//
//     k      0 1 2 3   4 5 6 7 | 8 9 10 11   12 13 14 15 |
//     lane   0 0 1 1   0 0 1 1 | 2 2  3  3    2  2  3  3 |
//
// Activation codes are never negative. So no input can overflow a lane, or any part of it, if its
// positive weights add up to at most 32767 / the top code, and its negative ones likewise.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "ref/floats.h"

namespace quantjit::ref {

constexpr std::size_t kChainGroup = 4;
/// Longer chains of 8-bit weights gain little speed, and would cost much accuracy.
constexpr std::size_t kLongestChain = 4;

struct Chain {
  int lane_limit() const { return 32767 / top_activation; }

  std::size_t length;  ///< A power of two, up to kLongestChain.
  int top_activation;
};

/// Whether no input can overflow a chain over these codes, which are consecutive ones of an output.
bool has_headroom(std::span<const std::int8_t> codes, const Chain& chain);

/// The step between codes that gives `weights - center` the least squared error, within the
/// headroom. The weights are one or more rows of `row_size`.
double step_with_headroom(SourceRow weights, std::size_t row_size, double center,
                          const Chain& chain);

/// Rounds each target to a code, such that the codes have headroom.
void round_with_headroom(std::span<const double> targets, const Chain& chain,
                         std::span<std::int8_t> codes);

}  // namespace quantjit::ref
