// Kernels only say that a request was bad. These scans find out why.
#pragma once

#include <cstddef>
#include <string>

#include "embedding/bags.h"

namespace quantjit {

/// Fails for the first bad bound or index in bags `from.bag` to `end`, which all belong to one
/// table; or else returns the boundary after them. Messages start with `table_label`.
Boundary diagnose_table(const ref::PoolingRules& rules, const ref::Table& table,
                        std::optional<WeightFormat> weights, const Lookups& lookups,
                        const Bags& bags, Boundary from, std::size_t end,
                        const std::string& table_label);

/// For a request whose bags are all sound: fails because they leave indices over, or else because
/// the caller changed the request during the call.
[[noreturn]] void diagnose_coverage(const Bags& bags, Boundary last);

}  // namespace quantjit
