#pragma once

#include <cstddef>

#include "jit/kernel_cache.h"
#include "ref/embedding.h"

namespace quantjit::jit {

/// How a kernel prefetches rows.
struct Lookahead {
  std::size_t lines = 0;          ///< Cache lines to keep in flight; 0 for no prefetching.
  std::size_t row_alignment = 1;  ///< What every row's address is a multiple of, up to a line.
};

/// The generated form of ref::look_up for this shape.
KernelPtr embedding_kernel(Isa isa, const ref::EmbeddingShape& shape, const Lookahead& lookahead);

}  // namespace quantjit::jit
