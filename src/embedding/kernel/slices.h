// A bag's sums stay in registers, so a row that is too wide for them is pooled in slices, with one
// pass over the bag for each.
//
// The first pass takes the slice next to the scale and bias, which every pass needs, and the others
// work away from it. Each pass then needs only as many new cache lines as its slice fills, wherever
// the row starts. For 192 int8 values in PyTorch's layout:
//
//     cache lines   |        |        |        |        |
//     row              | pass 3 | pass 2 | pass 1 |terms|
//     prefetches       ^        ^        ^             ^
#pragma once

#include <cstddef>
#include <vector>

#include "embedding/kernel/lookup_spec.h"

namespace quantjit::jit {

/// Consecutive passes whose slices are equally wide, and so share their code.
struct SliceRun {
  std::size_t columns;
  std::size_t first_column;  ///< Of the first pass.
  std::size_t passes = 1;
  std::ptrdiff_t column_step = 0;  ///< From one pass to the next.
  bool is_first = false;
  /// What the first pass prefetches, in bytes from the start of the row.
  std::vector<std::size_t> prefetch_offsets = {};
};

/// The passes in their order. The registers hold `max_vectors` vectors of sums.
std::vector<SliceRun> plan_slices(const LookupSpec& spec, std::size_t lanes,
                                  std::size_t max_vectors);

}  // namespace quantjit::jit
