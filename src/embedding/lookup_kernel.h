#pragma once

#include <cstdint>

#include "jit/embedding_generator.h"
#include "ref/embedding.h"

namespace quantjit {

/// ref::look_up for one shape: generated code, or the reference itself.
class LookupKernel {
 public:
  LookupKernel(Isa isa, const ref::EmbeddingShape& shape, const jit::Lookahead& lookahead)
      : shape_(shape),
        code_(isa == Isa::reference ? nullptr : jit::embedding_kernel(isa, shape, lookahead)) {}

  std::uint64_t operator()(const ref::EmbeddingArgs& args) const {
    return code_ ? (*code_)(&args) : ref::look_up(shape_, args);
  }

  const ref::EmbeddingShape& shape() const { return shape_; }

 private:
  ref::EmbeddingShape shape_;
  jit::KernelPtr code_;
};

/// Whether a table of this size stays so close to the core that prefetching only costs time.
bool is_cache_resident(std::size_t table_bytes);

/// How far to prefetch on this CPU, in a table at this address that is not cache resident.
jit::Lookahead choose_lookahead(const ref::RowGeometry& row, std::uintptr_t table_address);

}  // namespace quantjit
