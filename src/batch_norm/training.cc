#include <array>

#include "base/checks.h"
#include "base/scratch.h"
#include "batch_norm/checks.h"
#include "jit/isa_choice.h"

namespace quantjit {
namespace {

constexpr const char* kTooFewValues =
    "training needs more than one value per channel, and there are ";

void validate_step(const TrainingStep& step, std::size_t channels, std::size_t values_per_channel) {
  const auto require_per_channel = [&](const auto& span, const char* what) {
    if (!span.empty()) require_exact_size(span, channels, what);
  };
  require_per_channel(step.weight, "weight");
  require_per_channel(step.bias, "bias");
  require_per_channel(step.running_mean, "running_mean");
  require_per_channel(step.running_variance, "running_variance");
  require_per_channel(step.mean, "mean");
  require_per_channel(step.inverse_deviation, "inverse_deviation");
  require_per_channel(step.moments, "moments");
  require(step.momentum >= 0 && step.momentum <= 1, "momentum is ", step.momentum,
          ", outside [0, 1]");
  require(!step.moments.empty() || values_per_channel > 1, kTooFewValues, values_per_channel);
}

/// On a GPU these values cannot be read without waiting, and a bad one gives NaN or infinity.
void validate_step_values(const TrainingStep& step) {
  require_finite(step.weight, "weight");
  require_finite(step.bias, "bias");
  for (const Moments& moments : step.moments) {
    require(moments.count > 1, kTooFewValues, moments.count);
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

}  // namespace

struct BatchNormTraining::Impl {
  Impl(std::size_t channels, const BatchNormOptions& options)
      : desc(checked_norm(channels, options)),
        isa(choose_isa(options.isa, options.device)),
        engine(engine_for(backend_of(isa.isa, options.device), desc)) {}

  NormDesc desc;
  IsaChoice isa;
  std::unique_ptr<const NormTrainingEngine> engine;
};

Result<BatchNormTraining> BatchNormTraining::create(std::size_t channels,
                                                    const BatchNormOptions& options) {
  return guarded([&] { return BatchNormTraining(make_plan<Impl>(channels, options)); });
}

Status BatchNormTraining::run(ConstFloatSpan in, BatchShape shape, FloatSpan out,
                              const TrainingStep& step, const BatchNormRunOptions& options) const {
  return guarded([&] {
    const ref::ChannelTensor tensor = checked_input(impl_->desc, in, shape, options.stream);
    const std::span<std::byte> written = checked_output(tensor, out);
    validate_step(step, channels(), tensor.values_per_channel());
    if (impl_->desc.options.device.is_cpu()) validate_step_values(step);
    require_all_apart(step, {tensor.data, tensor.size_bytes()}, written, options.scratch);
    const Scratch scratch(options.scratch, scratch_size(), impl_->desc.options.device);
    impl_->engine->train({tensor, written.data(), options.executor, options.stream, scratch.data()},
                         step);
  });
}

Status BatchNormTraining::accumulate(ConstFloatSpan in, BatchShape shape,
                                     std::span<Moments> moments,
                                     const BatchNormRunOptions& options) const {
  return guarded([&] {
    const ref::ChannelTensor tensor = checked_input(impl_->desc, in, shape, options.stream);
    const ByteRange read(tensor.data, tensor.size_bytes());
    require_exact_size(moments, channels(), "moments");
    require_apart(moments, read, "the input");
    require_scratch_apart(options.scratch, read, moments);
    const Scratch scratch(options.scratch, scratch_size(), impl_->desc.options.device);
    impl_->engine->accumulate({tensor, nullptr, options.executor, options.stream, scratch.data()},
                              moments);
  });
}

std::size_t BatchNormTraining::scratch_size() const {
  return impl_->engine->scratch_size() + Scratch::kSlack;
}

std::size_t BatchNormTraining::channels() const { return impl_->desc.channels; }
const BatchNormOptions& BatchNormTraining::options() const { return impl_->desc.options; }
Isa BatchNormTraining::isa() const { return impl_->isa.isa; }
std::string_view BatchNormTraining::isa_reason() const { return impl_->isa.reason; }

}  // namespace quantjit
