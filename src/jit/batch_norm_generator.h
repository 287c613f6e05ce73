#pragma once

#include "jit/kernel_cache.h"
#include "ref/batch_norm.h"

namespace quantjit::jit {

/// The generated forms of ref::add_deviations and ref::normalize.
KernelPtr deviation_kernel(Isa isa, const ref::DeviationShape& shape);
KernelPtr normalize_kernel(Isa isa, const ref::NormalizeShape& shape);

}  // namespace quantjit::jit
