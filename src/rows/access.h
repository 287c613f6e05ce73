// What the Python package needs of tables beyond their public API.
#pragma once

#include <quantjit/embedding_table.h>

namespace quantjit {

/// Copies the rows from `first` up to `end` to `out`, without their padding. This is the way to
/// read a live table piece by piece.
void copy_packed_rows(const EmbeddingTable& table, std::size_t first, std::size_t end,
                      std::uint8_t* out);

/// Equal for tables that share their rows.
const void* address_of(const EmbeddingTable& table);

/// See ColumnSpreads.
bool int8_swamps_a_column(ConstFloatSpan matrix, std::size_t columns);

}  // namespace quantjit
