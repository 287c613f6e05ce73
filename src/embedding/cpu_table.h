#pragma once

#include <array>

#include "embedding/bag_desc.h"
#include "embedding/kernel/lookup_kernel.h"
#include "embedding/key_translator.h"
#include "rows/modulus.h"

namespace quantjit {

/// One table, with a CPU kernel for each kind of request. The plan keeps the table's memory alive.
class CpuTable {
 public:
  CpuTable(Backend backend, const BagDesc& desc);

  const ref::RowGeometry& row() const { return row_; }
  const ref::Table& rows() const { return rows_; }
  bool is_live() const { return live_ != nullptr; }

  /// `args` holds `rows()` and the request. This adds what live rows and raw ids need.
  std::uint64_t run(const Lookups& lookups, LookupArgs& args) const {
    if (is_live() || takes_modulo_) return run_with_extras(lookups, args);
    return kernel(kernels_, lookups).run(args);
  }
  /// Starts fetching the rows of these unchecked indices, if the table is large enough to gain.
  void prefetch_rows(IndexSpan indices, std::size_t begin, std::size_t end) const;

 private:
  /// Without and with weights, then by index type.
  using Kernels = std::array<std::array<LookupKernelPtr, 2>, 2>;

  static Kernels make_kernels(Backend backend, const BagDesc& desc, bool has_overlay);
  static const LookupKernel& kernel(const Kernels& kernels, const Lookups& lookups) {
    return *kernels[lookups.weights.empty() ? 0 : 1]
                   [static_cast<std::size_t>(lookups.indices.type())];
  }
  std::uint64_t run_with_extras(const Lookups& lookups, LookupArgs& args) const;
  std::uint64_t run_with_keys(const Lookups& lookups, LookupArgs& args) const;

  ref::RowGeometry row_;
  ref::Table rows_;
  LiveRows* live_;
  std::optional<KeyRules> key_rules_;  ///< For a keyed table.
  bool takes_modulo_;
  bool gains_from_early_prefetch_;
  Modulus modulus_;
  Kernels kernels_;
  Kernels overlay_kernels_;  ///< Only a live table has these, for while it is being updated.
};

}  // namespace quantjit
