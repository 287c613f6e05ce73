// The definition of batch norm: its statistics, their order of summation, and how they are applied.
#pragma once

#include <cstddef>
#include <cstdint>

#include <quantjit/batch_norm.h>

namespace quantjit::ref {

/// A tensor as [outer, channels, inner]. With channels last, `inner` is 1.
struct ChannelTensor {
  std::size_t values_per_channel() const { return outer * inner; }
  std::size_t size_bytes() const { return values_per_channel() * channels * size_of(type); }

  const std::byte* data;
  FloatType type;
  std::size_t outer;
  std::size_t channels;
  std::size_t inner;
};

// A channel's values, in their order in memory, are cut into blocks. Within a block, value i goes
// to lane i % lanes, and each lane sums its values in order. The lanes are then added in order, and
// the blocks' moments are merged in order. There is one lane if `inner` is 1, and otherwise
// kSumLanes, so that vectors can run along a channel.
constexpr std::size_t kValuesPerLane = 1024;
constexpr std::size_t kSumLanes = 64;

Moments measure_channel(const ChannelTensor& in, std::size_t channel);

/// The moments of a block, from the sums of `value - shift` and of their squares. The shift is the
/// block's first value, which bounds the cancellation in the variance to a factor of `count`.
Moments moments_from_sums(std::uint64_t count, double shift, double sum, double squares);

/// The statistics and the learned parameters of one channel.
struct NormChannel {
  double mean;
  double inverse_deviation;
  double weight;
  double bias;
};

/// For inference, from stored parameters.
NormChannel stored_channel(const BatchNormParameters& parameters, std::size_t channel, double eps);
/// For training, from the batch's moments.
NormChannel trained_channel(const TrainingStep& step, std::size_t channel, const Moments& moments,
                            double eps);

/// A channel is normalized in two steps:
///
///     centred = fma(x, prescale, offset)     offset = -mean * prescale, rounded to fp32
///     y       = fma(centred, scale, bias)
///
/// A single `x * scale + bias` would lose all precision where the mean is far larger than the
/// deviation, while subtracting the mean first is exact for values near it. `bias` makes up for the
/// rounding of `offset`. `prescale` is a power of two that keeps extreme channels in fp32's range.
struct Coefficients {
  float prescale;
  float offset;
  float scale;
  float bias;
};

Coefficients coefficients_of(const NormChannel& channel);

/// Normalizes the `inner` values of one plane, counting planes over [outer, channels]. `out` has
/// the shape and type of `in`, and may be the same memory.
void normalize_plane(const ChannelTensor& in, std::size_t plane,
                     std::span<const Coefficients> channels, const Activation& activation,
                     void* out);

/// Writes the batch's statistics to the step, and updates its running statistics.
void store_statistics(const TrainingStep& step, std::span<const Moments> batch, double eps);

/// Folds one channel into the weights and the bias of the output that feeds it.
void fold_channel(const NormChannel& channel, std::span<float> weights, float& bias);

}  // namespace quantjit::ref
