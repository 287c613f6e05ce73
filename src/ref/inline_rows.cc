#include "ref/inline_rows.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace quantjit::ref {
namespace {

float truncated_to_bfloat16(float value, bool away_from_zero) {
  const std::uint32_t bits = std::bit_cast<std::uint32_t>(value) + (away_from_zero ? 0xffff : 0);
  return std::bit_cast<float>(bits & 0xffff0000);
}

/// The nearest code that is odd if `parity` is 1, and even if it is 0.
float code_with_parity(float steps, float parity) {
  return 2 * std::nearbyint(std::min((steps - parity) * 0.5F, 127.0F)) + parity;
}

}  // namespace

std::uint32_t inline_terms(const std::uint8_t* row) {
  std::uint32_t terms = 0;
  for (std::size_t i = 0; i < kInlineTermBits; ++i) terms |= (row[i] & 1U) << i;
  return terms;
}

// The bias is rounded down and the scale up, so that the codes still cover the whole range.
bool quantize_inline_row(SourceRow row, float min, float max, std::uint8_t* packed) {
  const float magnitude = std::max(std::abs(min), std::abs(max));
  if (magnitude >= kInlineMagnitudeLimit) return false;
  if (magnitude != 0 && magnitude < kLeastInlineMagnitude) return false;

  const float bias = min == 0 ? 0 : truncated_to_bfloat16(min, min < 0);
  const float width = max - bias;
  const float step = truncated_to_bfloat16(std::max(width / 255, kLeastInlineScale), true);
  const float scale = width == 0 ? 0 : step;
  const float inverse = 1 / step;
  const std::uint32_t terms =
      std::bit_cast<std::uint32_t>(bias) | std::bit_cast<std::uint32_t>(scale) >> 16;
  for (std::size_t i = 0; i < row.size; ++i) {
    const float steps = (row[i] - bias) * inverse;
    const float code = i < kInlineTermBits
                           ? code_with_parity(steps, static_cast<float>(terms >> i & 1))
                           : std::nearbyint(std::min(steps, 255.0F));
    packed[i] = static_cast<std::uint8_t>(code);
  }
  return true;
}

}  // namespace quantjit::ref
