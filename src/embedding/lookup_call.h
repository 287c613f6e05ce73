#pragma once

#include <cstddef>
#include <span>

#include "embedding/table_plan.h"

namespace quantjit {

/// A table, and where its values start in a row of the output.
struct PlacedTable {
  const TablePlan* plan;
  std::size_t column;
};

/// Checks and runs one request on one or more tables that agree in offsets, weights and output.
void run_lookups(std::span<const PlacedTable> tables, const Lookups& lookups, FloatSpan out,
                 const LookupRunOptions& options);

}  // namespace quantjit
