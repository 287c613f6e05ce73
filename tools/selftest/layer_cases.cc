#include <array>
#include <cmath>

#include <quantjit/batch_norm.h>
#include <quantjit/conv2d.h>
#include <quantjit/linear_chain.h>

#include "base/checks.h"
#include "selftest/battery.h"

namespace quantjit::tool {
namespace {

struct LinearKind {
  const char* name;
  LinearOptions options;
};
constexpr WeightRange kZeroPoints = WeightRange::with_zero_points;
constexpr std::array<LinearKind, 9> kLinearKinds = {
    {{"int8", {}},
     {"int8 per tensor", {.weight_scales = WeightScales::per_tensor, .weight_range = kZeroPoints}},
     {"int8 in groups", {.weight_group = 64, .activation_group = 32}},
     {"int8 with input groups", {.activation_group = 64, .input_scale_log2 = 3}},
     {"int4", {.weight_type = WeightType::int4}},
     {"int4 in groups", {WeightType::int4, 32, 128, WeightScales::per_channel, kZeroPoints}},
     {"float16", {.weight_type = WeightType::float16}},
     {"bfloat16", {.weight_type = WeightType::bfloat16}},
     {"float32", {.weight_type = WeightType::float32}}}};
static_assert(covers_all<WeightType>(kLinearKinds, [](const LinearKind& kind) {
  return kind.options.weight_type;
}));

/// The first rows hold a NaN, only zeros, and values near either end of fp32's range.
std::vector<float> linear_inputs(Trial& trial, std::size_t rows, std::size_t width) {
  std::vector<float> in = trial.inputs.floats(rows * width);
  constexpr std::array kFactors = {0.0F, 0x1p-80F, 0x1p80F};
  for (std::size_t i = 0; i < kFactors.size() * width; ++i) in[width + i] *= kFactors[i / width];
  in[width / 2] = NAN;
  return in;
}

void multiply(Trial& trial, const LinearShape& shape, std::size_t rows, LinearOptions options) {
  options = trial.placed(options);
  const std::vector<float> weights = trial.inputs.floats(shape.inputs * shape.outputs);
  const std::vector<float> bias = trial.inputs.floats(shape.outputs);
  const Linear layer = trial.plan(Linear::create(shape, weights, bias, options));
  Tensor in(linear_inputs(trial, rows, shape.inputs), options.output.type);
  Tensor out(rows * shape.outputs, options.output.type);
  cuda::Staging& staged = trial.staged;
  trial.finish(
      layer.run(staged(in.view()), rows, staged(out.view()),
                {.executor = trial.executor, .scratch = staged.scratch(layer.scratch_size(rows))}));
  trial.digest.add(out.view());
}

void run_linear_layers(Trial& trial, LinearOptions options, const OutputFormat& output) {
  options.output = output;
  multiply(trial, {141, 70}, 11, options);
  options.activation = Activation::relu();
  multiply(trial, {13, 3}, 7, options);
}

void run_integer_kinds(Trial& trial, Int8Mode mode) {
  for (LinearKind kind : kLinearKinds) {
    kind.options.int8_mode = mode;
    const WeightType type = kind.options.weight_type;
    if (type == WeightType::int8 || type == WeightType::int4)
      run_linear_layers(trial, kind.options, {});
  }
}

/// These are large enough for AMX, and the second for its schedule for long rows.
void run_tall_layers(Trial& trial) {
  for (const LinearKind& kind : std::span(kLinearKinds).first(6))
    multiply(trial, {141, 70}, 37, kind.options);
  multiply(trial, {1100, 40}, 35, {});
}

void run_cross_network(Trial& trial) {
  constexpr std::size_t kRows = 9;
  std::vector<Linear> layers;
  for (const LinearShape shape : {LinearShape{40, 7}, {7, 40}, {40, 40}, {40, 40}}) {
    const std::vector<float> weights = trial.inputs.floats(shape.inputs * shape.outputs);
    layers.push_back(trial.plan(Linear::create(shape, weights, {}, trial.placed(LinearOptions()))));
  }
  const LinearChain chain = unwrap(LinearChain::create(layers, {.cross_every = 2}));
  Tensor in(trial.inputs.floats(kRows * 40), FloatType::float32);
  Tensor out(kRows * 40, FloatType::float32);
  cuda::Staging& staged = trial.staged;
  trial.finish(chain.run(
      staged(in.view()), kRows, staged(out.view()),
      {.executor = trial.executor, .scratch = staged.scratch(chain.scratch_size(kRows))}));
  trial.digest.add(out.view());
}

void normalize(Trial& trial, std::size_t channels, BatchShape shape, BatchNormOptions options) {
  options = trial.placed(options);
  std::vector<float> values = trial.inputs.floats(shape.batch * channels * shape.spatial);
  for (float& value : values) value += 20;
  values.back() = NAN;
  Tensor in(values, options.type);
  Tensor out(values.size(), options.type);
  const std::vector<float> weight = trial.inputs.floats(channels);
  const std::vector<float> bias = trial.inputs.floats(channels);
  std::vector<float> running_mean(channels);
  std::vector<float> running_variance(channels, 1);
  std::vector<double> mean(channels);
  std::vector<double> inverse_deviation(channels);
  cuda::Staging& staged = trial.staged;
  const TrainingStep step{staged(weight),           staged(bias), staged(running_mean),
                          staged(running_variance), 0.9,          staged(mean),
                          staged(inverse_deviation)};
  const BatchNormTraining training = trial.plan(BatchNormTraining::create(channels, options));
  trial.finish(training.run(staged(in.view()), shape, staged(out.view()), step,
                            {trial.executor, staged.scratch(training.scratch_size())}));
  for (const ConstFloatSpan result :
       std::array<ConstFloatSpan, 3>{out.view(), running_mean, running_variance}) {
    trial.digest.add(result);
  }
  trial.digest.add(std::span<const double>(mean));
  trial.digest.add(std::span<const double>(inverse_deviation));

  running_mean.back() = running_variance.back() = 1;
  options.activation = Activation::relu();
  trial.finish(
      trial.plan(BatchNorm::create({running_mean, running_variance, weight, bias}, options))
          .run(staged(in.view()), shape, staged(out.view()), {trial.executor}));
  trial.digest.add(out.view());
}

void fold(Trial& trial) {
  std::vector<float> weights = trial.inputs.floats(35);
  std::vector<float> bias = trial.inputs.floats(5);
  const std::vector<float> mean = trial.inputs.floats(5);
  const std::array variance = {0.0F, 0.3F, 1.0F, 7.0F, 1e9F};
  unwrap(fold_batch_norm({mean, variance, mean, mean}, 1e-5, weights, bias));
  trial.digest.add(ConstFloatSpan(weights));
  trial.digest.add(ConstFloatSpan(bias));
}

struct ConvKind {
  const char* name;
  Conv2dShape shape;
  Conv2dOptions options;
  Size2d image = {7, 9};
};
constexpr std::array<ConvKind, 5> kConvKinds = {
    {{"3x3", {70, 19, {3, 3}}, {.padding = {1, 1, 1, 1}}, {5, 6}},
     {"1x1", {16, 80}, {.activation = {0, 0.25F}}},
     {"strided", {3, 8, {3, 2}}, {.stride = {2, 3}, .padding = {2, 0, 1, 3}, .dilation = {2, 1}}},
     {"grouped", {12, 18, {2, 2}}, {.groups = 3}},
     {"depthwise", {21, 42, {3, 3}}, {.padding = {1, 1, 1, 1}, .groups = 21}}}};

void convolve(Trial& trial, ConvKind kind, bool is_local, std::size_t batch) {
  const auto& [name, shape, options, image] = kind;
  kind.options = trial.placed(options);
  const std::size_t filters = shape.out_channels * shape.in_channels / options.groups *
                              shape.kernel.height * shape.kernel.width;
  const std::vector<float> bias = trial.inputs.floats(shape.out_channels);
  const Conv2d conv =
      trial.plan(Conv2d::create(shape, trial.inputs.floats(filters), bias, options));
  const Size2d size = unwrap(conv.output_size(image));
  const std::size_t positions = size.height * size.width;
  std::vector<float> in =
      trial.inputs.floats(batch * image.height * image.width * shape.in_channels);
  in.front() = NAN;
  std::vector<float> out(batch * positions * shape.out_channels);
  if (is_local) {
    const std::vector<float> weights = trial.inputs.floats(positions * filters);
    trial.finish(trial.plan(LocalConv2d::create(shape, image, weights, bias, options))
                     .run(trial.staged(in), batch, trial.staged(out), {trial.executor}));
  } else {
    trial.finish(conv.run(trial.staged(in), batch, image, trial.staged(out), {trial.executor}));
  }
  trial.digest.add(ConstFloatSpan(out));
}

}  // namespace

// Each operator's last cases are large enough to be shared among threads.

void add_linear_cases(std::vector<Case>& cases) {
  for (const LinearKind& kind : kLinearKinds) {
    for (const NamedOutput& output : output_formats()) {
      cases.push_back({concat("linear ", kind.name, " to ", output.name), [&](Trial& trial) {
                         run_linear_layers(trial, kind.options, output.format);
                       }});
    }
  }
  cases.push_back({"linear large", [](Trial& trial) { multiply(trial, {256, 100}, 110, {}); }});
  cases.push_back({"linear tall", run_tall_layers});
  cases.push_back({"linear chain", run_cross_network});
  for (const Int8Mode mode : {Int8Mode::balanced, Int8Mode::fast}) {
    cases.push_back({concat("linear ", spelling(mode)),
                     [mode](Trial& trial) { run_integer_kinds(trial, mode); }});
  }
}

void add_batch_norm_cases(std::vector<Case>& cases) {
  cases.push_back({"batch norm folding", fold});
  for (const ChannelLayout layout : enumerators<ChannelLayout>()) {
    std::string name = concat("batch norm ", spelling(layout), " ");
    std::ranges::replace(name, '_', ' ');
    for (const FloatType type : enumerators<FloatType>()) {
      cases.push_back({concat(name, spelling(type)), [=](Trial& trial) {
                         normalize(trial, 37, {3, 1}, {layout, type});
                         normalize(trial, 5, {3, 401}, {layout, type});
                       }});
    }
    cases.push_back({name + "large", [=](Trial& trial) {
                       normalize(trial, 3, {2, 34'000}, {layout});
                     }});
  }
}

void add_conv2d_cases(std::vector<Case>& cases) {
  for (const bool is_local : {false, true}) {
    const char* name = is_local ? "local conv2d " : "conv2d ";
    for (const ConvKind& kind : kConvKinds)
      cases.push_back({concat(name, kind.name), [=](Trial& t) { convolve(t, kind, is_local, 2); }});
    cases.push_back(
        {concat(name, "large"), [=](Trial& t) { convolve(t, kConvKinds[0], is_local, 13); }});
  }
}

}  // namespace quantjit::tool
