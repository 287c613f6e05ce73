// Batch norm against a copy of the same bytes, and against PyTorch.
#include <algorithm>
#include <cstring>

#include "support/compare.h"
#include "support/data.h"
#include "support/image_peers.h"

namespace quantjit::bench {
namespace {

struct Tensor {
  const char* name;
  std::size_t channels;
  BatchShape shape;
  ChannelLayout layout;
};

std::function<void()> ours(const NormProblem& problem, std::optional<Isa> isa) {
  const BatchNormParameters& given = problem.parameters;
  const BatchNormOptions options{.layout = problem.layout, .isa = isa};
  if (!problem.training) {
    return [problem, plan = must(BatchNorm::create(given, options))] {
      must(plan.run(problem.in, problem.shape, problem.out));
    };
  }
  const std::size_t channels = given.mean.size();
  const auto plan = must(BatchNormTraining::create(channels, options));
  return [problem, plan, channels, running = std::vector<float>(2 * channels),
          saved = std::vector<double>(2 * channels),
          scratch = std::vector<std::byte>(plan.scratch_size())]() mutable {
    must(plan.run(problem.in, problem.shape, problem.out,
                  {problem.parameters.weight, problem.parameters.bias,
                   std::span(running).first(channels), std::span(running).last(channels), 0.1,
                   std::span(saved).first(channels), std::span(saved).last(channels)},
                  {.scratch = scratch}));
  };
}

void run(benchmark::State& state, const Tensor& tensor, bool training) {
  const std::size_t size = tensor.shape.batch * tensor.shape.spatial * tensor.channels;
  const AlignedFloats in(gaussians(size));
  const AlignedFloats out(size);
  const std::vector<float> values = gaussians(tensor.channels);
  const std::vector<float> variance(tensor.channels, 1.5F);
  const NormProblem problem{tensor.shape, tensor.layout,
                            training,     {values, variance, values, values},
                            in.values,    out.values};

  ours(problem, Isa::reference)();
  const std::vector<float> expected(out.values.begin(), out.values.end());
  const std::function<void()> plan = ours(problem, std::nullopt);
  const std::function<void()> peer = pytorch_batch_norm(problem);
  check_result(plan, out.values, expected, 0);
  check_result(peer, out.values, expected, 1e-4);
  const auto copy = [&] {
    std::memcpy(out.values.data(), in.values.data(), in.values.size_bytes());
  };
  std::vector<Contender> rivals = {{"PyTorch", peer}, {"memcpy", copy}};
  state.counters["us"] = compare(state, plan, rivals, {}, Warmth::warm) / 1000;
  state.counters["copies"] = 1 / state.counters["x memcpy"].value;
  state.counters.erase("x memcpy");
}

}  // namespace

void register_cases() {
  constexpr BatchShape kImages{32, std::size_t{56} * 56};
  for (const Tensor& tensor : {Tensor{"256x1024", 1024, {256}, ChannelLayout::channels_last},
                               {"2048x512", 512, {2048}, ChannelLayout::channels_last},
                               {"32x64x56x56 NCHW", 64, kImages, ChannelLayout::channels_first},
                               {"32x56x56x64 NHWC", 64, kImages, ChannelLayout::channels_last}}) {
    for (const bool training : {false, true}) {
      add_case(std::string("batch norm/") + tensor.name + (training ? " training" : " inference"),
               [=](benchmark::State& state) { run(state, tensor, training); });
    }
  }
}

}  // namespace quantjit::bench
