#pragma once

#include "batch_norm/engine.h"
#include "batch_norm/normalize_generator.h"

namespace quantjit {

/// A view of coefficients in the kernel's layout. The memory must start as zeros.
struct PackedCoefficients {
  void set(std::size_t channel, const ref::Coefficients& values) {
    jit::pack_coefficients(data, channel, values);
    has_prescales = has_prescales || values.prescale != 1;
  }

  float* data;
  bool has_prescales = false;
};

/// The pass that applies packed coefficients to a tensor, with generated kernels.
class Normalizer {
 public:
  Normalizer(Isa isa, const NormDesc& desc);

  std::size_t coefficient_bytes() const;
  void apply(const NormCall& call, const PackedCoefficients& coefficients) const;

 private:
  struct Kernels {
    Kernels(Isa isa, jit::NormalizeSpec spec);
    const jit::Kernel& choose(const NormCall& call, std::size_t row_bytes) const;

    jit::KernelPtr cached;
    jit::KernelPtr streaming;
  };

  void apply_across_channels(const NormCall& call, const PackedCoefficients& coefficients) const;
  void apply_within_channels(const NormCall& call, const PackedCoefficients& coefficients) const;

  std::size_t channels_;
  Kernels across_channels_;
  Kernels within_channel_;
};

}  // namespace quantjit
