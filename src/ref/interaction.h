// The definition of the dot interaction, for one sample.
#pragma once

#include <cstddef>

#include <quantjit/interaction.h>

namespace quantjit::ref {

/// How many pairs (i, j), with i < j, come before those of feature `i`.
constexpr std::size_t pairs_before(std::size_t i, std::size_t features) {
  return i * (2 * features - i - 1) / 2;
}

struct Sample {
  const float* first;
  const float* others;  ///< Back to back.
};

/// Each product starts from +0, and takes one fused multiply-add for each value, in their order.
void dot_products(const DotInteractionShape& shape, Sample sample, float* out);

}  // namespace quantjit::ref
