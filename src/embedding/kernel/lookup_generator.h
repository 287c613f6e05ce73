#pragma once

#include "embedding/kernel/lookup_spec.h"
#include "jit/kernel_cache.h"

namespace quantjit::jit {

/// Takes LookupArgs, and pools each bag as ref::pool_bag does.
KernelPtr lookup_kernel(Isa isa, const LookupSpec& spec);

}  // namespace quantjit::jit
