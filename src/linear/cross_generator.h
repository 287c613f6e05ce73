#pragma once

#include "jit/kernel_cache.h"

namespace quantjit::jit {

struct CrossArgs {
  const float* x0;
  const float* x;
  void* y;
};

struct CrossSpec {
  std::size_t count = 0;
};

/// The generated form of ref::cross_row.
KernelPtr cross_kernel(Isa isa, const CrossSpec& spec);

}  // namespace quantjit::jit

template <>
inline constexpr auto quantjit::kFields<quantjit::jit::CrossSpec> =
    fields(field("count", &jit::CrossSpec::count));
