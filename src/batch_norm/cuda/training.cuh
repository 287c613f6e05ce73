// The statistics of a batch, with each operation of src/ref/batch_norm.cc in its order.
#pragma once

#include "batch_norm/cuda/normalize.cuh"

namespace quantjit::gpu {

QJ_INLINE U64 global_thread() { return U64{block_index()} * kNormThreads + thread_index(); }

QJ_INLINE Moments merged(Moments moments, const Moments& other) {
  if (other.count == 0) return moments;
  if (moments.count == 0) return other;
  const U64 count = moments.count + other.count;
  const double share = static_cast<double>(other.count) / static_cast<double>(count);
  const double step = other.mean - moments.mean;
  return {count, moments.mean + step * share,
          moments.squared_deviations + (other.squared_deviations +
                                        step * step * static_cast<double>(moments.count) * share)};
}

struct LaneSums {
  double sum;
  double squares;
};

/// One block of one channel's values, of which each of kLanes lanes takes every kLanes-th.
template <class Layer, U64 kLanes>
class ValueBlock {
 public:
  QJ_INLINE ValueBlock(const MeasureArgs& args, U64 number)
      : in_(args.in),
        channel_(number % Layer::kChannels),
        begin_((args.first_block + number / Layer::kChannels) * kLanes * kValuesPerLane),
        end_(least(begin_ + kLanes * kValuesPerLane, in_.outer * in_.inner)),
        shift_(value(begin_ / in_.inner, begin_ % in_.inner)) {}

  /// It loads a whole round of values before it adds any, so that the loads overlap.
  QJ_INLINE LaneSums sum_lane(U32 lane) const {
    constexpr U32 kRound = 16;
    const U64 outer_step = kLanes / in_.inner;
    const U64 inner_step = kLanes % in_.inner;
    U64 outer = (begin_ + lane) / in_.inner;
    U64 inner = (begin_ + lane) % in_.inner;
    LaneSums sums{0, 0};
    for (U64 start = begin_ + lane; start < end_; start += kRound * kLanes) {
      Array<float, kRound> values;
      QJ_UNROLL
      for (U32 i = 0; i < kRound; ++i) {
        values[i] = start + i * kLanes < end_ ? value(outer, inner) : 0;
        const bool wraps = inner + inner_step >= in_.inner;
        inner += inner_step - (wraps ? in_.inner : 0);
        outer += outer_step + (wraps ? 1 : 0);
      }
      QJ_UNROLL
      for (U32 i = 0; i < kRound; ++i) {
        const double deviation = values[i] - shift_;
        if (start + i * kLanes < end_)
          sums = {sums.sum + deviation, fused(deviation, deviation, sums.squares)};
      }
    }
    return sums;
  }

  QJ_INLINE Moments moments(LaneSums sums) const {
    const double offset = sums.sum / static_cast<double>(end_ - begin_);
    return {end_ - begin_, shift_ + offset, greatest(sums.squares - sums.sum * offset, 0.0)};
  }

 private:
  QJ_INLINE float value(U64 outer, U64 inner) const {
    return load_float(in_.data, static_cast<Floats>(Layer::kFloatType),
                      (outer * Layer::kChannels + channel_) * in_.inner + inner);
  }

  NormTensor in_;
  U64 channel_;
  U64 begin_;
  U64 end_;
  double shift_;
};

/// Sums the blocks of a tensor with its channels last, with one thread for each block.
template <class Layer>
QJ_INLINE void measure_columns(const MeasureArgs& args) {
  if (global_thread() >= U64{args.blocks} * Layer::kChannels) return;
  const ValueBlock<Layer, 1> block(args, global_thread());
  args.by_block[global_thread()] = block.moments(block.sum_lane(0));
}

/// Sums the blocks of a tensor with its channels first, with kSumLanes threads for each block.
template <class Layer>
QJ_INLINE void measure_planes(const MeasureArgs& args) {
  const ValueBlock<Layer, kSumLanes> block(args, block_index());
  auto& lanes = shared_memory<Array<LaneSums, kSumLanes>>();
  lanes[thread_index()] = block.sum_lane(thread_index());
  sync_block();
  if (thread_index() != 0) return;
  LaneSums all{0, 0};
  for (U32 lane = 0; lane < kSumLanes; ++lane)
    all = {all.sum + lanes[lane].sum, all.squares + lanes[lane].squares};
  args.by_block[block_index()] = block.moments(all);
}

template <class Layer>
QJ_INLINE void merge_blocks(const MeasureArgs& args) {
  const U64 channel = global_thread();
  if (channel >= Layer::kChannels) return;
  Moments total = args.first_block == 0 ? Moments{0, 0, 0} : args.totals[channel];
  for (U64 block = 0; block < args.blocks; ++block)
    total = merged(total, args.by_block[block * Layer::kChannels + channel]);
  args.totals[channel] = total;
  if (args.accumulated != nullptr)
    args.accumulated[channel] = merged(args.accumulated[channel], total);
}

QJ_INLINE double prescale_for(double mean, double scale) {
  if (scale < 0x1p-100) return scale != 0 && scale < 0x1p-190 ? 0x1p-126 : 0x1p-64;
  if (mean > 0x1p100) return 0x1p-32;
  if (scale > 0x1p191 && scale < static_cast<double>(infinity()) && mean < 1) return 0x1p127;
  return scale > 0x1p100 && mean < 0x1p60 ? 0x1p64 : 1;
}

QJ_INLINE Array<float, 4> coefficients_for(double mean, double scale, double bias) {
  constexpr double kLargest = 0x1.fffffep127;
  const double prescale = prescale_for(greatest(mean, -mean), greatest(scale, -scale));
  const auto offset = static_cast<float>(-mean * prescale);
  const double rest_of_mean = mean + offset / prescale;
  return {{static_cast<float>(prescale), offset,
           static_cast<float>(least(greatest(scale / prescale, -kLargest), kLargest)),
           static_cast<float>(bias - rest_of_mean * scale)}};
}

QJ_INLINE void update_running(float* running, U64 channel, double batch, double momentum) {
  if (running == nullptr || momentum == 0) return;
  const double old = running[channel];
  running[channel] =
      static_cast<float>(momentum == 1 ? batch : (1 - momentum) * old + momentum * batch);
}

/// Turns each channel's moments into its coefficients and its statistics.
template <class Layer>
QJ_INLINE void finish_step(const TrainArgs& args) {
  const U64 channel = global_thread();
  if (channel >= Layer::kChannels) return;
  const Moments moments = args.moments[channel];
  const double variance = moments.squared_deviations / static_cast<double>(moments.count);
  const double inverse_deviation = 1 / square_root(variance + args.eps);
  const double weight = args.weight != nullptr ? args.weight[channel] : 1;
  const auto coefficients = coefficients_for(moments.mean, inverse_deviation * weight,
                                             args.bias != nullptr ? args.bias[channel] : 0);
  QJ_UNROLL
  for (U32 i = 0; i < 4; ++i) args.coefficients[i * Layer::kChannels + channel] = coefficients[i];
  if (args.mean != nullptr) args.mean[channel] = moments.mean;
  if (args.inverse_deviation != nullptr) args.inverse_deviation[channel] = inverse_deviation;
  update_running(args.running_mean, channel, moments.mean, args.momentum);
  update_running(args.running_variance, channel,
                 moments.squared_deviations / static_cast<double>(moments.count - 1),
                 args.momentum);
}

}  // namespace quantjit::gpu
