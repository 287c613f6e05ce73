#include <array>
#include <cmath>

#include "batch_norm/statistics.h"
#include "checks.h"
#include "scratch.h"

namespace quantjit {
namespace {

void validate(const TrainingStep& step, std::size_t channels, std::size_t values_per_channel) {
  require_empty_or_finite(step.weight, channels, "weight");
  require_empty_or_finite(step.bias, channels, "bias");
  const auto require_per_channel = [&](const auto& span, const char* what) {
    if (!span.empty()) require_exact_size(span, channels, what);
  };
  require_per_channel(step.running_mean, "running_mean");
  require_per_channel(step.running_variance, "running_variance");
  require_per_channel(step.mean, "mean");
  require_per_channel(step.inverse_deviation, "inverse_deviation");
  require_per_channel(step.moments, "moments");
  require(step.momentum >= 0 && step.momentum <= 1, "momentum is ", step.momentum,
          ", outside [0, 1]");
  const char* too_few = "training needs more than one value per channel, and there are ";
  require(!step.moments.empty() || values_per_channel > 1, too_few, values_per_channel);
  for (const Moments& moments : step.moments) {
    require(moments.count > 1, too_few, moments.count);
    require(!(moments.squared_deviations < 0), "moments has a negative sum of squares");
  }
}

void require_all_apart(const TrainingStep& step, ByteRange in, ByteRange out, ByteRange scratch) {
  require_scratch_apart(scratch, in, out);
  const auto require_clear_of = [](ByteRange written, std::initializer_list<ByteRange> others) {
    for (const ByteRange other : others) {
      require(!written.overlaps(other),
              "the step's statistics or parameters overlap another buffer");
    }
  };
  const std::array<ByteRange, 4> statistics = {step.running_mean, step.running_variance, step.mean,
                                               step.inverse_deviation};
  for (std::size_t i = 0; i < statistics.size(); ++i) {
    require_clear_of(statistics[i], {in, out, scratch, step.weight, step.bias, step.moments});
    for (std::size_t j = 0; j < i; ++j) require_clear_of(statistics[i], {statistics[j]});
  }
  for (const ByteRange written : {out, scratch})
    require_clear_of(written, {step.weight, step.bias, step.moments});
}

// The ends are exact, and keep an infinity on the other side from turning into NaN.
void update(float& running, double batch, double momentum) {
  if (momentum == 0) return;
  running = static_cast<float>(momentum == 1 ? batch : (1 - momentum) * running + momentum * batch);
}

double inverse_deviation(const Moments& moments, double eps) {
  return 1 / std::sqrt(moments.variance() + eps);
}

void store_statistics(const TrainingStep& step, std::size_t channel, const Moments& moments,
                      double eps) {
  if (!step.mean.empty()) step.mean[channel] = moments.mean;
  if (!step.inverse_deviation.empty())
    step.inverse_deviation[channel] = inverse_deviation(moments, eps);
  if (!step.running_mean.empty()) update(step.running_mean[channel], moments.mean, step.momentum);
  if (!step.running_variance.empty()) {
    update(step.running_variance[channel],
           moments.squared_deviations / static_cast<double>(moments.count - 1), step.momentum);
  }
}

}  // namespace

/// The scratch memory holds the coefficients, each channel's Moments, and the statistics'
/// workspace.
struct BatchNormTraining::Impl {
  Impl(std::size_t channels, const BatchNormOptions& options)
      : normalizer(channels, options), statistics(normalizer.isa().isa, options.type, channels) {}

  std::size_t coefficient_bytes() const { return normalizer.coefficient_count() * sizeof(float); }

  std::span<const Moments> measure(const ChannelView& in, const Scratch& scratch,
                                   Executor* executor) const {
    const std::span totals(reinterpret_cast<Moments*>(scratch.data() + coefficient_bytes()),
                           normalizer.channels());
    std::ranges::fill(totals, Moments{});
    statistics.accumulate(in, totals, totals.data() + totals.size(), executor);
    return totals;
  }

  Normalizer normalizer;
  Statistics statistics;
};

Result<BatchNormTraining> BatchNormTraining::create(std::size_t channels,
                                                    const BatchNormOptions& options) {
  return guarded(
      [&] { return BatchNormTraining(std::make_shared<const Impl>(channels, options)); });
}

Status BatchNormTraining::run(ConstFloatSpan in, BatchShape shape, FloatSpan out,
                              const TrainingStep& step, const BatchNormRunOptions& options) const {
  return guarded([&] {
    const Normalizer& normalizer = impl_->normalizer;
    const ChannelView view = normalizer.checked_input(in, shape);
    const std::span<std::byte> written = normalizer.checked_output(view, out);
    validate(step, channels(), view.values_per_channel());
    require_all_apart(step, normalizer.bytes_of(view), written, options.scratch);
    const Scratch scratch(options.scratch, scratch_size());

    const auto moments =
        step.moments.empty() ? impl_->measure(view, scratch, options.executor) : step.moments;
    auto* coefficients = reinterpret_cast<float*>(scratch.data());
    std::fill_n(coefficients, normalizer.coefficient_count(), 0.0F);
    const double eps = normalizer.options().eps;
    for (std::size_t i = 0; i < moments.size(); ++i) {
      ref::set_coefficients(coefficients, i, moments[i].mean, inverse_deviation(moments[i], eps),
                            step.weight.empty() ? 1 : step.weight[i],
                            step.bias.empty() ? 0 : step.bias[i]);
    }
    normalizer.apply(view, coefficients, written.data(), options.executor);
    // Last, since the caller's executor may fail.
    for (std::size_t i = 0; i < moments.size(); ++i) store_statistics(step, i, moments[i], eps);
  });
}

Status BatchNormTraining::accumulate(ConstFloatSpan in, BatchShape shape,
                                     std::span<Moments> moments,
                                     const BatchNormRunOptions& options) const {
  return guarded([&] {
    const ChannelView view = impl_->normalizer.checked_input(in, shape);
    require_exact_size(moments, channels(), "moments");
    require_apart(moments, impl_->normalizer.bytes_of(view), "the input");
    require_scratch_apart(options.scratch, impl_->normalizer.bytes_of(view), moments);
    const Scratch scratch(options.scratch, scratch_size());
    const std::span<const Moments> batch = impl_->measure(view, scratch, options.executor);
    for (std::size_t channel = 0; channel < batch.size(); ++channel)
      moments[channel].merge(batch[channel]);
  });
}

std::size_t BatchNormTraining::scratch_size() const {
  return impl_->coefficient_bytes() +
         (channels() + impl_->statistics.workspace_size()) * sizeof(Moments) + Scratch::kSlack;
}

std::size_t BatchNormTraining::channels() const { return impl_->normalizer.channels(); }
const BatchNormOptions& BatchNormTraining::options() const { return impl_->normalizer.options(); }
Isa BatchNormTraining::isa() const { return impl_->normalizer.isa().isa; }
std::string_view BatchNormTraining::isa_reason() const { return impl_->normalizer.isa().reason; }

}  // namespace quantjit
