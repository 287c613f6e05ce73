// The distinct layers of ResNet-18 and MobileNetV2 against oneDNN, and a locally connected layer.
#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "support/compare.h"
#include "support/data.h"
#include "support/image_peers.h"
#include "support/peaks.h"

namespace quantjit::bench {
namespace {

struct Layer {
  std::size_t size;
  std::size_t inputs;
  std::size_t outputs;
  std::size_t kernel;
  std::size_t stride = 1;
  std::size_t groups = 1;

  std::string name() const {
    return concat(kernel, "x", kernel, groups > 1 ? " depthwise " : " ", inputs,
                  groups > 1 ? "" : concat(">", outputs), " @", size, stride > 1 ? " s2" : "");
  }
};

std::vector<Layer> resnet18() {
  std::vector<Layer> layers = {{224, 3, 64, 7, 2}, {56, 64, 64, 3}};
  for (std::size_t size = 56, channels = 64; channels < 512; size /= 2, channels *= 2) {
    layers.insert(layers.end(), {{size, channels, 2 * channels, 3, 2},
                                 {size, channels, 2 * channels, 1, 2},
                                 {size / 2, 2 * channels, 2 * channels, 3}});
  }
  return layers;
}

std::vector<Layer> mobilenet_v2() {
  struct Stage {
    std::size_t expansion, outputs, repeats, stride;
  };
  std::vector<Layer> layers = {{224, 3, 32, 3, 2}};
  std::size_t size = 112;
  std::size_t channels = 32;
  for (const Stage& stage : {Stage{1, 16, 1, 1},
                             {6, 24, 2, 2},
                             {6, 32, 3, 2},
                             {6, 64, 4, 2},
                             {6, 96, 3, 1},
                             {6, 160, 3, 2},
                             {6, 320, 1, 1}}) {
    for (std::size_t i = 0; i < stage.repeats; ++i, channels = stage.outputs) {
      const std::size_t wide = channels * stage.expansion;
      const std::size_t stride = i == 0 ? stage.stride : 1;
      if (wide != channels) layers.push_back({size, channels, wide, 1});
      layers.push_back({size, wide, wide, 3, stride, wide});
      size /= stride;
      layers.push_back({size, wide, stage.outputs, 1});
    }
  }
  layers.push_back({size, channels, 1280, 1});
  return layers;
}

/// Along one axis, summed over the outputs. Neither side multiplies the padding.
std::size_t taps_inside(const Layer& layer) {
  std::size_t taps = 0;
  for (std::size_t centre = 0; centre < layer.size; centre += layer.stride) {
    taps += std::min(centre, layer.kernel / 2) + 1 +
            std::min(layer.size - 1 - centre, layer.kernel / 2);
  }
  return taps;
}

void run_shared(benchmark::State& state, const Layer& layer, std::size_t batch) {
  const std::size_t pad = layer.kernel / 2;
  const Conv2dShape shape{layer.inputs, layer.outputs, {layer.kernel, layer.kernel}};
  Conv2dOptions options{.stride = {layer.stride, layer.stride},
                        .padding = {pad, pad, pad, pad},
                        .groups = layer.groups};
  const std::size_t fan_in = layer.inputs / layer.groups * layer.kernel * layer.kernel;
  std::vector<float> weights = gaussians(layer.outputs * fan_in);
  std::vector<float> bias = gaussians(layer.outputs);
  const auto plan = must(Conv2d::create(shape, weights, bias, options));
  const Size2d image{layer.size, layer.size};
  const Size2d output = must(plan.output_size(image));
  const AlignedFloats in(gaussians(batch * layer.size * layer.size * layer.inputs));
  const AlignedFloats out(batch * output.height * output.width * layer.outputs);
  const auto ours = [&] { must(plan.run(in.values, batch, image, out.values)); };
  const auto peer = onednn_convolution(
      {shape, options, batch, image, output, weights, bias, in.values, out.values});

  std::vector<float> last_image(out.values.size() / batch);  // The reference is slow.
  options.isa = Isa::reference;
  must(must(Conv2d::create(shape, weights, bias, options))
           .run(in.values.last(in.values.size() / batch), 1, image, last_image));
  check_result(ours, out.values, last_image, 0);
  check_result(peer, out.values, last_image, 1e-5 * std::sqrt(fan_in));

  const std::size_t per_tap = layer.outputs * (layer.inputs / layer.groups);
  const auto multiply_adds =
      static_cast<double>(batch * taps_inside(layer) * taps_inside(layer) * per_tap);
  const std::vector<Contender> rivals = {{"oneDNN", peer}, {"peak", fp32_peak(multiply_adds)}};
  const double time = compare(state, ours, rivals, {}, Warmth::warm);
  state.counters["us"] = time / 1000;
  state.counters["GFLOP/s"] = 2 * multiply_adds / time;
}

void run_local(benchmark::State& state, std::size_t batch) {
  constexpr Conv2dShape kShape{16, 16, {5, 5}};
  constexpr Size2d kImage{32, 32};
  constexpr std::size_t kOutputs = std::size_t{28} * 28 * 16;
  const AlignedFloats weights(gaussians(kOutputs * 16 * 5 * 5));
  const AlignedFloats in(gaussians(batch * kImage.height * kImage.width * 16));
  const AlignedFloats out(batch * kOutputs);
  const auto runner = [&](std::optional<Isa> isa) -> std::function<void()> {
    return [&, plan = must(LocalConv2d::create(kShape, kImage, weights.values, {}, {.isa = isa}))] {
      must(plan.run(in.values, batch, out.values));
    };
  };
  runner(Isa::reference)();
  const auto ours = runner(std::nullopt);
  check_result(ours, out.values, std::vector(out.values.begin(), out.values.end()), 0);
  const auto multiply_adds = static_cast<double>(batch * weights.values.size());
  std::vector<Contender> rivals = {{"read", read_all(std::as_bytes(weights.values))},
                                   {"peak", fp32_peak(multiply_adds)}};
  const double time = compare(state, ours, rivals, {}, Warmth::warm);
  state.counters["us"] = time / 1000;
  state.counters["GB/s"] = static_cast<double>(weights.values.size_bytes()) / time;
}

}  // namespace

void register_cases() {
  std::set<std::string> seen;
  for (const auto& [model, layers] :
       {std::pair{"ResNet-18", resnet18()}, {"MobileNetV2", mobilenet_v2()}}) {
    for (const Layer& layer : layers) {
      if (!seen.insert(layer.name()).second) continue;
      for (const std::size_t batch : {1U, 8U}) {
        add_case(concat("conv ", model, "/", layer.name(), " batch=", batch),
                 [=](benchmark::State& state) { run_shared(state, layer, batch); });
      }
    }
  }
  for (const std::size_t batch : {1U, 16U}) {
    add_case(concat("local filters/5x5 16>16 @32 batch=", batch),
             [=](benchmark::State& state) { run_local(state, batch); });
  }
}

}  // namespace quantjit::bench
