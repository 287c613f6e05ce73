#pragma once

#include "batch_norm/engine.h"
#include "batch_norm/normalize_generator.h"

namespace quantjit {

/// The pass that applies packed coefficients to a tensor, with generated kernels.
class Normalizer {
 public:
  Normalizer(Isa isa, const NormDesc& desc);

  std::size_t coefficient_bytes() const;
  void apply(const NormCall& call, const float* coefficients) const;

 private:
  void apply_across_channels(const NormCall& call, const float* coefficients) const;
  void apply_within_channels(const NormCall& call, const float* coefficients) const;

  std::size_t channels_;
  jit::KernelPtr across_channels_;
  jit::KernelPtr within_channel_;
};

}  // namespace quantjit
