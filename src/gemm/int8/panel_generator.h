#pragma once

#include <cstdint>

#include "gemm/int8/layout.h"
#include "jit/kernel_cache.h"

namespace quantjit::jit {

struct Int8Args {
  const void* codes;
  const void* terms;
  std::uint64_t rows;  ///< At least one. The arrays have room for whole row groups.
  const void* panel;
  void* out;
  std::uint64_t out_stride_bytes;
  float* partial_sums;  ///< Room for one tile.
};

struct Int8KernelSpec {
  Int8Layout layout = {};
  std::size_t columns = 0;
  bool exceeds_l2 = false;  ///< The layer's weights are well beyond the size of L2.
  Activation activation = {};
  OutputFormat output = {};
};

/// Multiplies quantized rows by one panel of weights, and stores the finished results.
KernelPtr int8_kernel(Isa isa, const Int8KernelSpec& spec);

}  // namespace quantjit::jit

template <>
inline constexpr auto quantjit::kFields<quantjit::jit::Int8KernelSpec> = [] {
  using Spec = jit::Int8KernelSpec;
  return fields(field("", &Spec::layout), field("columns", &Spec::columns),
                field("exceeds_l2", &Spec::exceeds_l2), field("clamp_", &Spec::activation),
                field("out_", &Spec::output));
}();
