// Tables and index streams for the embedding benchmarks.
#pragma once

#include <cstddef>
#include <span>

#include <quantjit/embedding.h>

namespace quantjit::bench {

/// Random rows on ordinary pages.
EmbeddingTable make_table(const TableSpec& spec);

/// The same, kept for the next case with this spec; the previous table is dropped.
const EmbeddingTable& shared_table(const TableSpec& spec);

/// Reads one byte of each cache line that the lookups need, prefetching far ahead. No kernel that
/// also does the arithmetic and writes the output should beat it by much.
template <class Index>
void touch_rows(const EmbeddingTable& table, std::span<const Index> indices);

}  // namespace quantjit::bench
