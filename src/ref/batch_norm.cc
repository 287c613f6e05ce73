#include "ref/batch_norm.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "ref/floats.h"

namespace quantjit {

void Moments::merge(const Moments& other) {
  if (other.count == 0) return;
  if (count == 0) {
    *this = other;
    return;
  }
  const double share = static_cast<double>(other.count) / static_cast<double>(count + other.count);
  const double step = other.mean - mean;
  mean += step * share;
  squared_deviations += other.squared_deviations + step * step * static_cast<double>(count) * share;
  count += other.count;
}

namespace ref {
namespace {

/// Where the i-th value of a channel lies in the tensor.
std::size_t element_of(const ChannelTensor& in, std::size_t channel, std::size_t i) {
  return (i / in.inner * in.channels + channel) * in.inner + i % in.inner;
}

Moments measure_block(const ChannelTensor& in, std::size_t channel, std::size_t lanes,
                      std::size_t begin, std::size_t end) {
  const auto value = [&](std::size_t i) -> double {
    return load_float(in.data, in.type, element_of(in, channel, i));
  };
  const double shift = value(begin);
  std::array<double, kSumLanes> sums{};
  std::array<double, kSumLanes> squares{};
  for (std::size_t i = begin; i < end; ++i) {
    const double deviation = value(i) - shift;
    sums[i % lanes] += deviation;
    squares[i % lanes] = std::fma(deviation, deviation, squares[i % lanes]);
  }
  return moments_from_sums(end - begin, shift, std::accumulate(sums.begin(), sums.end(), 0.0),
                           std::accumulate(squares.begin(), squares.end(), 0.0));
}

double inverse_deviation(double variance, double eps) { return 1 / std::sqrt(variance + eps); }

double value_or(std::span<const float> values, std::size_t channel, double absent) {
  return values.empty() ? absent : values[channel];
}

/// A power of two that brings both `mean * prescale` and `scale / prescale` within fp32's normal
/// range, wherever the results are. Both arguments are magnitudes.
double prescale_for(double mean, double scale) {
  if (scale < 0x1p-100) return scale != 0 && scale < 0x1p-190 ? 0x1p-126 : 0x1p-64;
  if (mean > 0x1p100) return 0x1p-32;
  if (scale > 0x1p191 && std::isfinite(scale) && mean < 1) return 0x1p127;
  return scale > 0x1p100 && mean < 0x1p60 ? 0x1p64 : 1;
}

// A momentum of 0 or 1 ignores one side altogether, since multiplying an infinity there by zero
// would give NaN.
void update_running(float& running, double batch, double momentum) {
  if (momentum == 0) return;
  running = static_cast<float>(momentum == 1 ? batch : (1 - momentum) * running + momentum * batch);
}

}  // namespace

Moments measure_channel(const ChannelTensor& in, std::size_t channel) {
  const std::size_t lanes = in.inner == 1 ? 1 : kSumLanes;
  const std::size_t block = lanes * kValuesPerLane;
  const std::size_t count = in.values_per_channel();
  Moments total;
  for (std::size_t begin = 0; begin < count; begin += block)
    total.merge(measure_block(in, channel, lanes, begin, std::min(count, begin + block)));
  return total;
}

Moments moments_from_sums(std::uint64_t count, double shift, double sum, double squares) {
  const double offset = sum / static_cast<double>(count);
  return {count, shift + offset, std::max(squares - sum * offset, 0.0)};
}

NormChannel stored_channel(const BatchNormParameters& parameters, std::size_t channel, double eps) {
  return {parameters.mean[channel], inverse_deviation(parameters.variance[channel], eps),
          value_or(parameters.weight, channel, 1), value_or(parameters.bias, channel, 0)};
}

NormChannel trained_channel(const TrainingStep& step, std::size_t channel, const Moments& moments,
                            double eps) {
  return {moments.mean, inverse_deviation(moments.variance(), eps),
          value_or(step.weight, channel, 1), value_or(step.bias, channel, 0)};
}

Coefficients coefficients_of(const NormChannel& channel) {
  const double mean = channel.mean;
  const double scale = channel.inverse_deviation * channel.weight;
  const double prescale = prescale_for(std::abs(mean), std::abs(scale));
  const auto offset = static_cast<float>(-mean * prescale);
  const double rest_of_mean = mean + offset / prescale;
  // An infinite scale would turn a constant channel into NaN.
  constexpr double kLargest = std::numeric_limits<float>::max();
  return {static_cast<float>(prescale), offset,
          static_cast<float>(std::clamp(scale / prescale, -kLargest, kLargest)),
          static_cast<float>(channel.bias - rest_of_mean * scale)};
}

void normalize_plane(const ChannelTensor& in, std::size_t plane,
                     std::span<const Coefficients> channels, const Activation& activation,
                     void* out) {
  const Coefficients& coefficients = channels[plane % in.channels];
  for (std::size_t element = plane * in.inner; element < (plane + 1) * in.inner; ++element) {
    const float centred =
        std::fma(load_float(in.data, in.type, element), coefficients.prescale, coefficients.offset);
    store_float(out, in.type, element,
                activate(std::fma(centred, coefficients.scale, coefficients.bias), activation));
  }
}

void store_statistics(const TrainingStep& step, std::span<const Moments> batch, double eps) {
  for (std::size_t channel = 0; channel < batch.size(); ++channel) {
    const Moments& moments = batch[channel];
    if (!step.mean.empty()) step.mean[channel] = moments.mean;
    if (!step.inverse_deviation.empty())
      step.inverse_deviation[channel] = inverse_deviation(moments.variance(), eps);
    if (!step.running_mean.empty())
      update_running(step.running_mean[channel], moments.mean, step.momentum);
    if (!step.running_variance.empty()) {
      const double unbiased = moments.squared_deviations / static_cast<double>(moments.count - 1);
      update_running(step.running_variance[channel], unbiased, step.momentum);
    }
  }
}

void fold_channel(const NormChannel& channel, std::span<float> weights, float& bias) {
  const double scale = channel.inverse_deviation * channel.weight;
  for (float& weight : weights) weight = static_cast<float>(weight * scale);
  bias = static_cast<float>((bias - channel.mean) * scale + channel.bias);
}

}  // namespace ref
}  // namespace quantjit
