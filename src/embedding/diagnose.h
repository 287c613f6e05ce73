// Kernels only say that a request was bad. These scans find out why.
#pragma once

#include <cstddef>
#include <string>

#include "embedding/bags.h"

namespace quantjit {

/// Fails for the first bad bound or index in bags `from.bag` to `end`, which all belong to one
/// table; or else returns the cut behind them. Messages start with `table_label`.
Cut diagnose_table(const ref::EmbeddingShape& shape, const ref::EmbeddingArgs& table_args,
                   const Lookups& lookups, const Bags& bags, Cut from, std::size_t end,
                   const std::string& table_label);

/// Fails for what is left when every bag is sound.
[[noreturn]] void diagnose_coverage(const Bags& bags, Cut last);

}  // namespace quantjit
