// The definition of a row's score in a top-k search.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "ref/row_geometry.h"

namespace quantjit::ref {

/// An inner product has this many partial sums, and value i goes into sum i % kScoreLanes. Then the
/// upper half of the sums is added to the lower half, until one sum is left.
constexpr std::size_t kScoreLanes = 16;

/// The inner product of the query with a row of ones.
float query_sum(std::span<const float> query);

/// For a float row, its inner product with the query. For a quantized row,
///
///     fma(scale, inner product with the codes, bias * query_sum).
///
/// A zero is always +0.
float row_score(const RowGeometry& geometry, const std::uint8_t* row, std::span<const float> query,
                float sum_of_query);

}  // namespace quantjit::ref
