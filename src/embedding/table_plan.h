#pragma once

#include <vector>

#include <quantjit/embedding.h>

#include "embedding/lookup_kernel.h"

namespace quantjit {

/// One table with its checked options, and a kernel for each kind of request.
class TablePlan {
 public:
  TablePlan(const EmbeddingTable& table, const EmbeddingBagOptions& options);

  const EmbeddingTable& table() const { return table_; }
  const EmbeddingBagOptions& options() const { return options_; }
  const IsaChoice& isa() const { return isa_; }
  std::size_t dim() const { return table_.spec().dim; }

  const LookupKernel& kernel(const Lookups& lookups) const {
    return kernels_[(lookups.weights.empty() ? 0U : 2U) +
                    (lookups.indices.type() == IndexType::int32 ? 0U : 1U)];
  }
  /// Starts fetching the rows of these unchecked indices, if the table is large enough to gain.
  void prefetch_rows(IndexSpan indices, std::size_t begin, std::size_t end) const;
  /// The arguments that are the same in every call.
  const ref::EmbeddingArgs& table_args() const { return table_args_; }

 private:
  EmbeddingTable table_;
  EmbeddingBagOptions options_;
  IsaChoice isa_;
  ref::EmbeddingArgs table_args_;
  std::vector<LookupKernel> kernels_;
  bool is_resident_;
};

}  // namespace quantjit
