#pragma once

#include <cstdint>

#include "jit/dot_layout.h"
#include "jit/kernel_cache.h"

namespace quantjit::jit {

struct DotArgs {
  const void* codes;
  const void* terms;
  std::uint64_t rows;  ///< At least one. The arrays have room for whole row groups.
  const void* panel;
  void* out;
  std::uint64_t out_stride_bytes;
  float* partial_sums;  ///< Room for one tile.
};

struct DotPanel {
  std::size_t columns;
  bool is_far = false;  ///< The layer's weights are well beyond the size of L2.
};

/// Multiplies quantized rows by one panel of weights, and stores the finished results.
KernelPtr dot_kernel(Isa isa, const DotLayout& layout, const DotPanel& panel,
                     const ref::Epilogue& epilogue);

}  // namespace quantjit::jit
