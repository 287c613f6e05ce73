#pragma once

#include <array>

#include "embedding/bag_desc.h"
#include "embedding/lookup_kernel.h"

namespace quantjit {

/// One table, with a CPU kernel for each kind of request. The plan keeps the table's memory alive.
class CpuTable {
 public:
  CpuTable(Backend backend, const BagDesc& desc);

  const ref::RowGeometry& row() const { return row_; }
  const ref::Table& rows() const { return rows_; }

  const LookupKernel& kernel(const Lookups& lookups) const {
    return *kernels_[lookups.weights.empty() ? 0 : 1]
                    [static_cast<std::size_t>(lookups.indices.type())];
  }
  /// Starts fetching the rows of these unchecked indices, if the table is large enough to gain.
  void prefetch_rows(IndexSpan indices, std::size_t begin, std::size_t end) const;

 private:
  ref::RowGeometry row_;
  ref::Table rows_;
  bool gains_from_early_prefetch_;
  /// Without and with weights, then by index type.
  std::array<std::array<LookupKernelPtr, 2>, 2> kernels_;
};

}  // namespace quantjit
