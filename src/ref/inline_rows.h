// The definition of `int8_inline` rows. The lowest bit of each of the first 32 codes also carries
// one bit of the row's scale and bias, which are bf16:
//
//     code         0    1   ...  15  |  16   17   ...  31  |  32 ...
//     lowest bit   s0   s1  ...  s15 |  b0   b1   ...  b15 |  free
//
// Those bits still count in their codes, so a value is `scale * code + bias` as in any other row.
// The quantizer gives each of the first 32 values the nearest code that has the right lowest bit.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ref/floats.h"

namespace quantjit::ref {

constexpr std::size_t kInlineTermBits = 32;

/// A row is refused unless it is all zeros, or its largest magnitude is at least the first of these
/// and less than the second. Beyond them a bf16 scale would be too coarse, or a value could
/// overflow.
constexpr float kLeastInlineMagnitude = 0x1p-110F;
constexpr float kInlineMagnitudeLimit = 0x1p126F;
/// A scale is zero or at least this, the least normal float, so that its inverse is finite.
constexpr float kLeastInlineScale = 0x1p-126F;

/// The scale in the low half, and the bias in the high half.
std::uint32_t inline_terms(const std::uint8_t* row);

/// The values are finite, and span [min, max]. Returns false if the row must be refused.
bool quantize_inline_row(SourceRow row, float min, float max, std::uint8_t* packed);

}  // namespace quantjit::ref
