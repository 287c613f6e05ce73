// A lookup without its arithmetic, to show what the memory alone allows.
#pragma once

#include <array>
#include <cstddef>
#include <span>

#include <quantjit/embedding_table.h>

namespace quantjit::bench {

/// How many cache lines to prefetch ahead. Each case takes the best.
constexpr std::array<std::size_t, 5> kTouchWindows = {0, 24, 48, 96, 192};

/// Reads one byte of each cache line that the lookups need. No kernel that also does the
/// arithmetic and writes the output should beat it by much.
template <class Index>
void touch_rows(const EmbeddingTable& table, std::span<const Index> indices, std::size_t window);

}  // namespace quantjit::bench
