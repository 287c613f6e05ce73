#include "ref/top_k.h"

#include <array>
#include <cmath>

#include "ref/embedding.h"

namespace quantjit::ref {
namespace {

template <class Value>
float inner_product(std::span<const float> query, const Value& value) {
  std::array<float, kScoreLanes> sums{};
  for (std::size_t i = 0; i < query.size(); ++i)
    sums[i % kScoreLanes] = std::fma(query[i], value(i), sums[i % kScoreLanes]);
  for (std::size_t half = kScoreLanes / 2; half != 0; half /= 2) {
    for (std::size_t i = 0; i < half; ++i) sums[i] += sums[i + half];
  }
  return sums[0];
}

}  // namespace

float query_sum(std::span<const float> query) {
  return inner_product(query, [](std::size_t /*column*/) { return 1.0F; });
}

float row_score(const RowGeometry& geometry, const std::uint8_t* row, std::span<const float> query,
                float sum_of_query) {
  const float product =
      inner_product(query, [&](std::size_t column) { return stored_value(row, geometry, column); });
  if (!geometry.quantized()) return product + 0.0F;
  const Terms terms = terms_of(row, geometry);
  return std::fma(terms.scale, product, terms.bias * sum_of_query) + 0.0F;
}

}  // namespace quantjit::ref
