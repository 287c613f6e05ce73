#include <vector>

#include "base/checks.h"
#include "base/plan_access.h"
#include "batch_norm/checks.h"
#include "batch_norm/stored.h"
#include "jit/isa_choice.h"

namespace quantjit {
namespace {

// An infinite variance is legal, since training stores one where fp32 overflows.
std::vector<ref::NormChannel> checked_channels(const NormDesc& desc,
                                               const BatchNormParameters& parameters) {
  require_valid(parameters.mean, "mean");
  require_finite(parameters.mean, "mean");
  require_exact_size(parameters.variance, desc.channels, "variance");
  require_empty_or_finite(parameters.weight, desc.channels, "weight");
  require_empty_or_finite(parameters.bias, desc.channels, "bias");
  const double eps = desc.options.eps;
  std::vector<ref::NormChannel> channels;
  for (std::size_t i = 0; i < desc.channels; ++i) {
    const double variance = parameters.variance[i];
    require(variance >= 0 && variance + eps > 0, "variance element ", i, " is ", variance,
            ", and eps is ", eps);
    channels.push_back(ref::stored_channel(parameters, i, eps));
  }
  return channels;
}

std::vector<float> copy_or_fill(std::span<const float> values, std::size_t size, float absent) {
  std::vector<float> copy(values.begin(), values.end());
  copy.resize(size, absent);
  return copy;
}

}  // namespace

struct BatchNorm::Impl {
  Impl(const BatchNormParameters& parameters, const BatchNormOptions& options)
      : desc(checked_norm(parameters.mean.size(), options)),
        isa(choose_isa(options.isa, options.device)),
        engine(engine_for(backend_of(isa.isa, options.device), desc,
                          checked_channels(desc, parameters))),
        mean(copy_or_fill(parameters.mean, desc.channels, 0)),
        variance(copy_or_fill(parameters.variance, desc.channels, 0)),
        weight(copy_or_fill(parameters.weight, desc.channels, 1)),
        bias(copy_or_fill(parameters.bias, desc.channels, 0)) {}

  NormDesc desc;
  IsaChoice isa;
  std::unique_ptr<const NormInferenceEngine> engine;
  // An engine keeps only coefficients, from which the parameters cannot be recovered for saving.
  std::vector<float> mean;
  std::vector<float> variance;
  std::vector<float> weight;
  std::vector<float> bias;
};

Result<BatchNorm> BatchNorm::create(const BatchNormParameters& parameters,
                                    const BatchNormOptions& options) {
  return guarded([&] { return BatchNorm(make_plan<Impl>(parameters, options)); });
}

Status BatchNorm::run(ConstFloatSpan in, BatchShape shape, FloatSpan out,
                      const BatchNormRunOptions& options) const {
  return guarded([&] {
    const ref::ChannelTensor tensor = checked_input(impl_->desc, in, shape, options.stream);
    impl_->engine->run(
        {tensor, checked_output(tensor, out).data(), options.executor, options.stream});
  });
}

std::size_t BatchNorm::channels() const { return impl_->desc.channels; }
const BatchNormOptions& BatchNorm::options() const { return impl_->desc.options; }
Isa BatchNorm::isa() const { return impl_->isa.isa; }
std::string_view BatchNorm::isa_reason() const { return impl_->isa.reason; }

BatchNormParameters stored_parameters(const BatchNorm& layer) {
  const auto& plan = PlanAccess::impl(layer);
  return {plan.mean, plan.variance, plan.weight, plan.bias};
}

BatchNorm on_device(const BatchNorm& layer, Device device) {
  return unwrap(BatchNorm::create(stored_parameters(layer), with_device(layer.options(), device)));
}

Status fold_batch_norm(const BatchNormParameters& parameters, double eps, std::span<float> weights,
                       std::span<float> bias) {
  return guarded([&] {
    const std::vector<ref::NormChannel> channels =
        checked_channels(checked_norm(parameters.mean.size(), {.eps = eps}), parameters);
    require_exact_size(bias, channels.size(), "the layer's bias");
    require_valid(weights, "the layer's weights");
    require(weights.size() % channels.size() == 0, "the layer has ", weights.size(),
            " weights, which do not divide among ", channels.size(), " channels");
    // Copies are folded, so that an overflow leaves the caller's arrays unchanged.
    std::vector<float> new_weights(weights.begin(), weights.end());
    std::vector<float> new_bias(bias.begin(), bias.end());
    const std::size_t size = weights.size() / channels.size();
    for (std::size_t c = 0; c < channels.size(); ++c)
      ref::fold_channel(channels[c], std::span(new_weights).subspan(c * size, size), new_bias[c]);
    require_finite(new_weights, "folded weights");
    require_finite(new_bias, "folded bias");
    std::ranges::copy(new_weights, weights.begin());
    std::ranges::copy(new_bias, bias.begin());
  });
}

}  // namespace quantjit
