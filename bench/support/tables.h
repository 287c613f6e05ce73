// Tables for the embedding benchmarks.
#pragma once

#include <quantjit/embedding.h>

namespace quantjit::bench {

enum class Pages { small, huge };

/// Quantized Gaussian rows. It ends the program if Linux does not grant the huge pages asked for.
EmbeddingTable make_table(const TableSpec& spec, Pages pages = Pages::small);

/// The same, kept for later cases. Only the two tables used last are kept.
EmbeddingTable shared_table(const TableSpec& spec, Pages pages = Pages::small);

/// Whether Linux grants huge pages to a program that asks.
bool has_huge_pages();

/// The relative L2 error, in percent, of sums of this many Gaussian rows in this format.
double percent_error(RowFormat format, std::size_t dim, std::size_t lookups);

}  // namespace quantjit::bench
