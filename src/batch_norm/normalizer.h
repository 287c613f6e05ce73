#pragma once

#include "jit/batch_norm_generator.h"
#include "kernel_or_reference.h"

namespace quantjit {

/// A tensor as [outer, channels, inner]. With channels last, `inner` is 1.
struct ChannelView {
  std::size_t values_per_channel() const { return outer * inner; }

  const std::byte* data;
  std::size_t outer;
  std::size_t inner;
};

/// What inference and training share: the checked options, and the pass that applies coefficients.
class Normalizer {
 public:
  Normalizer(std::size_t channels, const BatchNormOptions& options);

  std::size_t channels() const { return channels_; }
  const BatchNormOptions& options() const { return options_; }
  const IsaChoice& isa() const { return isa_; }
  std::size_t coefficient_count() const;

  ChannelView checked_input(ConstFloatSpan in, BatchShape shape) const;
  std::span<const std::byte> bytes_of(const ChannelView& in) const;
  std::span<std::byte> checked_output(const ChannelView& in, FloatSpan out) const;

  void apply(const ChannelView& in, const float* coefficients, std::byte* out,
             Executor* executor) const;

 private:
  using Kernel = KernelOrReference<ref::NormalizeShape, ref::NormalizeArgs, ref::normalize,
                                   jit::normalize_kernel>;

  std::size_t channels_;
  BatchNormOptions options_;
  IsaChoice isa_;
  Kernel across_channels_;
  Kernel within_channel_;
};

void require_channels(std::size_t count);
void require_eps(double eps);

}  // namespace quantjit
