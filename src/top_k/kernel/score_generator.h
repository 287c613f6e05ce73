#pragma once

#include "base/checks.h"
#include "jit/kernel_cache.h"
#include "ref/row_geometry.h"
#include "ref/top_k.h"

namespace quantjit::jit {

/// A query lies in fp32, padded with zeros, and its ref::query_sum follows at this index.
constexpr std::size_t query_sum_index(std::size_t dim) { return round_up(dim, ref::kScoreLanes); }

/// The kernel takes the lists in whole vectors, so valid entries must pad them to that length.
struct ScoreArgs {
  const std::uint8_t* const* rows;
  const float* const* queries;
  std::uint64_t count;  ///< At least one.
  float* scores;
  const std::uint8_t* const* upcoming;  ///< As many rows, which are only prefetched.
};

struct ScoreSpec {
  ref::RowGeometry row = {};
  bool has_one_query = false;  ///< Otherwise each row has its own.
  bool prefetches = false;
};

/// Computes ref::row_score for a list of rows. It returns the bits of the greatest score, or of a
/// NaN if there is one.
KernelPtr score_kernel(Isa isa, const ScoreSpec& spec);

/// Emits prefetches for the row whose address is in `entry`.
void prefetch_listed_row(Emitter& e, Mem entry, std::size_t row_bytes);

}  // namespace quantjit::jit

template <>
inline constexpr auto quantjit::kFields<quantjit::jit::ScoreSpec> =
    fields(field("", &jit::ScoreSpec::row), field("one_query", &jit::ScoreSpec::has_one_query),
           field("prefetch", &jit::ScoreSpec::prefetches));
