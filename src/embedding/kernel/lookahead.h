// Decides how a lookup kernel prefetches, from the table's size and the CPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include "embedding/kernel/lookup_spec.h"

namespace quantjit {

/// The nearest place that holds a whole table.
enum class Residence { l1, outer_cache, memory };

Residence residence_of(std::size_t table_bytes);

Lookahead choose_lookahead(const ref::RowGeometry& row, Residence residence,
                           std::uintptr_t table_address);

}  // namespace quantjit
