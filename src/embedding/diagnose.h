// The CPU's kernels only say that a request was bad. These scans find out why.
#pragma once

#include <cstddef>

#include "embedding/bags.h"
#include "rows/request_fault.h"

namespace quantjit {

/// Fails for the first bad bound or index in the `request.batch` bags from `from` on, which all
/// belong to one table; or else returns the boundary after them.
Boundary diagnose_table(const ref::PoolingRules& rules, const ref::Table& table,
                        std::optional<WeightFormat> weights, const Lookups& lookups,
                        const Bags& bags, Boundary from, const gpu::RequestShape& request);

/// For a request whose bags are all sound: fails because they leave indices over, or else because
/// the caller changed the request during the call.
[[noreturn]] void diagnose_coverage(const Bags& bags, Boundary last);

}  // namespace quantjit
