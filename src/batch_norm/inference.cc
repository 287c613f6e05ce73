#include <cmath>
#include <vector>

#include "batch_norm/normalizer.h"
#include "checks.h"
#include "pages.h"
#include "plan_parts.h"

namespace quantjit {
namespace {

/// One channel's stored parameters.
struct Channel {
  double mean;
  double inverse_deviation;
  double weight;
  double bias;
};

// An infinite variance is legal, since training stores one where fp32 overflows.
std::vector<Channel> checked_channels(const BatchNormParameters& parameters, double eps) {
  const std::size_t count = parameters.mean.size();
  require_channels(count);
  require_valid(parameters.mean, "mean");
  require_finite(parameters.mean, "mean");
  require_exact_size(parameters.variance, count, "variance");
  require_empty_or_finite(parameters.weight, count, "weight");
  require_empty_or_finite(parameters.bias, count, "bias");
  std::vector<Channel> channels;
  for (std::size_t i = 0; i < count; ++i) {
    const double variance = parameters.variance[i];
    require(variance >= 0 && variance + eps > 0, "variance element ", i, " is ", variance,
            ", and eps is ", eps);
    channels.push_back({parameters.mean[i], 1 / std::sqrt(variance + eps),
                        parameters.weight.empty() ? 1 : parameters.weight[i],
                        parameters.bias.empty() ? 0 : parameters.bias[i]});
  }
  return channels;
}

}  // namespace

struct BatchNorm::Impl {
  Impl(const BatchNormParameters& parameters, const BatchNormOptions& options)
      : normalizer(parameters.mean.size(), options),
        memory(allocate_pages(normalizer.coefficient_count() * sizeof(float))) {
    std::size_t number = 0;
    for (const Channel& channel : checked_channels(parameters, options.eps)) {
      ref::set_coefficients(coefficients(), number++, channel.mean, channel.inverse_deviation,
                            channel.weight, channel.bias);
    }
    for (const auto& [values, absent] : {std::pair{parameters.mean, 0.0F},
                                         {parameters.variance, 0.0F},
                                         {parameters.weight, 1.0F},
                                         {parameters.bias, 0.0F}}) {
      stored.insert(stored.end(), values.begin(), values.end());
      stored.insert(stored.end(), number - values.size(), absent);
    }
  }

  float* coefficients() const { return reinterpret_cast<float*>(memory.get()); }

  Normalizer normalizer;
  std::shared_ptr<std::uint8_t> memory;
  std::vector<float> stored;  ///< For PlanParts.
};

Result<BatchNorm> BatchNorm::create(const BatchNormParameters& parameters,
                                    const BatchNormOptions& options) {
  return guarded([&] { return BatchNorm(std::make_shared<const Impl>(parameters, options)); });
}

Status BatchNorm::run(ConstFloatSpan in, BatchShape shape, FloatSpan out,
                      const BatchNormRunOptions& options) const {
  return guarded([&] {
    const Normalizer& normalizer = impl_->normalizer;
    const ChannelView view = normalizer.checked_input(in, shape);
    normalizer.apply(view, impl_->coefficients(), normalizer.checked_output(view, out).data(),
                     options.executor);
  });
}

std::vector<float> PlanParts::of(const BatchNorm& layer) { return layer.impl_->stored; }

std::size_t BatchNorm::channels() const { return impl_->normalizer.channels(); }
const BatchNormOptions& BatchNorm::options() const { return impl_->normalizer.options(); }
Isa BatchNorm::isa() const { return impl_->normalizer.isa().isa; }
std::string_view BatchNorm::isa_reason() const { return impl_->normalizer.isa().reason; }

Status fold_batch_norm(const BatchNormParameters& parameters, double eps, std::span<float> weights,
                       std::span<float> bias) {
  return guarded([&] {
    require_eps(eps);
    const std::vector<Channel> channels = checked_channels(parameters, eps);
    require_exact_size(bias, channels.size(), "the layer's bias");
    require_valid(weights, "the layer's weights");
    require(weights.size() % channels.size() == 0, "the layer has ", weights.size(),
            " weights, which do not divide among ", channels.size(), " channels");
    std::vector<float> new_weights(weights.size());
    std::vector<float> new_bias(bias.size());
    const std::size_t size = weights.size() / channels.size();
    for (std::size_t c = 0; c < channels.size(); ++c) {
      const double scale = channels[c].inverse_deviation * channels[c].weight;
      for (std::size_t i = c * size; i < (c + 1) * size; ++i)
        new_weights[i] = static_cast<float>(weights[i] * scale);
      new_bias[c] = static_cast<float>((bias[c] - channels[c].mean) * scale + channels[c].bias);
    }
    require_finite(new_weights, "folded weights");
    require_finite(new_bias, "folded bias");
    std::ranges::copy(new_weights, weights.begin());
    std::ranges::copy(new_bias, bias.begin());
  });
}

}  // namespace quantjit
