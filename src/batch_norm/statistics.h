#pragma once

#include <span>

#include "batch_norm/deviation_generator.h"
#include "ref/batch_norm.h"

namespace quantjit {

/// A generated kernel beside the spec that it was made for.
struct DeviationKernel {
  DeviationKernel(Isa isa, const jit::DeviationSpec& kernel_spec)
      : spec(kernel_spec), code(jit::deviation_kernel(isa, spec)) {}

  jit::DeviationSpec spec;
  jit::KernelPtr code;
};

/// Measures all channels in one pass, with the result of ref::measure_channel. Threads take blocks
/// in any order, and the blocks' moments wait in a workspace until they can be merged in order.
class Statistics {
 public:
  Statistics(Isa isa, FloatType type, std::size_t channels);

  /// How many Moments of workspace `accumulate` needs.
  std::size_t workspace_size() const { return blocks_at_once_ * channels_; }

  void accumulate(const ref::ChannelTensor& in, std::span<Moments> totals, Moments* workspace,
                  Executor* executor) const;

 private:
  void measure_columns(const ref::ChannelTensor& in, std::size_t block, std::size_t first_channel,
                       Moments* moments) const;
  Moments measure_channel(const ref::ChannelTensor& in, std::size_t block,
                          std::size_t channel) const;

  std::size_t channels_;
  FloatType type_;
  std::size_t blocks_at_once_;
  DeviationKernel columns_;
  DeviationKernel last_columns_;
  DeviationKernel lanes_;
};

}  // namespace quantjit
