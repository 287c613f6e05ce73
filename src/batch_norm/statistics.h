#pragma once

#include <span>

#include "batch_norm/normalizer.h"

namespace quantjit {

/// Measures each channel in one pass. A channel's values, in their order in memory, are cut into
/// blocks of a fixed size; each block gets shifted sums, and the blocks are merged in order.
class Statistics {
 public:
  Statistics(Isa isa, FloatType type, std::size_t channels);

  /// The Moments of working memory that `accumulate` needs.
  std::size_t workspace_size() const { return blocks_at_once_ * channels_; }

  void accumulate(const ChannelView& in, std::span<Moments> totals, Moments* workspace,
                  Executor* executor) const;

 private:
  using Kernel = KernelOrReference<ref::DeviationShape, ref::DeviationArgs, ref::add_deviations,
                                   jit::deviation_kernel>;

  const std::byte* end_of(const ChannelView& in) const;
  void measure_columns(const ChannelView& in, std::size_t block, std::size_t first_channel,
                       Moments* moments) const;
  Moments measure_channel(const ChannelView& in, std::size_t block, std::size_t channel) const;

  std::size_t channels_;
  FloatType type_;
  std::size_t blocks_at_once_;
  Kernel columns_;
  Kernel last_columns_;
  Kernel lanes_;
};

}  // namespace quantjit
