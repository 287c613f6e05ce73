#include <cmath>

#include <quantjit/batch_norm.h>

#include "base/backend.h"
#include "support.h"

namespace quantjit::test {
namespace {

struct NormCase {
  NormCase(Random& random, std::size_t channel_count, BatchShape batch_shape, FloatType type)
      : channels(channel_count),
        shape(batch_shape),
        options{random.any<ChannelLayout>(), type, random.pick({1e-5, 0.0}), random.activation(),
                Isa::reference},
        in(draw_values(random, shape.batch * channels * shape.spatial, random.one_in(3))),
        weight(random.gaussians(random.one_in(3) ? 0 : channels)),
        bias(random.gaussians(random.one_in(3) ? 0 : channels)),
        momentum(random.pick({0.0, 0.1, 1.0})),
        slack(random.pick<std::size_t>({0, 0, 1})) {
    const float offset = random.pick({0.0F, 1000.0F});
    const float magnitude = random.pick({1.0F, 1.0F, 0x1p-120F, 0x1p110F});
    for (float& value : in) value = (value + offset) * magnitude;
  }

  /// Every result of a step, of two accumulations, of a step on those, and of inference in place.
  std::vector<double> results(Device device) const {
    const auto plan = must(BatchNormTraining::create(channels, with_device(options, device)));
    HostFloats values(in, options.type, slack);
    std::array outs = {HostFloats(in.size(), options.type, slack),
                       HostFloats(in.size(), options.type)};
    std::vector<float> running(2 * channels, 1);
    std::vector<double> all(2 * channels);
    std::vector<Moments> moments(channels);
    cuda::Staging staged(device);
    const FloatSpan input = staged(values.view());
    const std::span<float> runs = staged(running);
    const std::span<double> statistics = staged(all);
    const std::span<Moments> merged = staged(moments);
    const BatchNormRunOptions how{nullptr, staged.scratch(plan.scratch_size())};
    must(plan.run(input, shape, staged(outs[0].view()),
                  {staged(weight), staged(bias), runs.first(channels), runs.last(channels),
                   momentum, statistics.first(channels), statistics.last(channels)},
                  how));
    for (int i = 0; i < 2; ++i) must(plan.accumulate(input, shape, merged, how));
    must(plan.run(input, shape, staged(outs[1].view()), {.moments = merged}, how));
    const std::vector<float> variance(channels, 2);
    must(must(BatchNorm::create({weight.empty() ? variance : weight, variance, bias, weight},
                                plan.options()))
             .run(input, shape, input));
    staged.finish();
    for (const Moments& each : moments)
      all.insert(all.end(), {static_cast<double>(each.count), each.mean, each.squared_deviations});
    for (const FloatSpan floats :
         {outs[0].view(), outs[1].view(), values.view(), FloatSpan(running)})
      std::ranges::copy(to_floats(floats), std::back_inserter(all));
    return all;
  }

  void expect_same() const {
    const std::vector<double> expected = results({});
    const std::vector<double> actual = results(kGpu);
    const auto is_same = [](double a, double b) {
      return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
    };
    const auto [found, wanted] = std::ranges::mismatch(actual, expected, is_same);
    EXPECT_TRUE(found == actual.end())
        << "result " << found - actual.begin() << " is " << *found << ", not " << *wanted;
  }

  std::size_t channels;
  BatchShape shape;
  BatchNormOptions options;
  std::vector<float> in;
  std::vector<float> weight;
  std::vector<float> bias;
  double momentum;
  std::size_t slack;
};

TEST(GpuBatchNorm, EqualsTheReference) {
  for_each_gpu_seed(4, [](Random& random) {
    const std::size_t channels =
        random.one_in(2) ? 8 * random.between(1, 5) : random.between(1, 40);
    const auto type = random.any<FloatType>();
    for (const std::size_t spatial : {1U, 1U, 2U, 3U, 49U, 64U, 700U, 700U})
      NormCase(random, channels, {random.between(2, spatial == 1 ? 2500 : 5), spatial}, type)
          .expect_same();
  });
}

// Only large, aligned tensors take the paths for whole vectors, and these planes end within one.
TEST(GpuBatchNorm, TakesWholeVectorsInBothLayouts) {
  Random random(2);
  for (const FloatType type : {FloatType::float32, FloatType::float16}) {
    for (const ChannelLayout layout : enumerators<ChannelLayout>()) {
      NormCase norm(random, 24, {16, 49}, type);
      norm.options = {.layout = layout, .type = type, .isa = Isa::reference};
      norm.in = random.gaussians(norm.in.size());
      norm.slack = 0;
      norm.expect_same();
    }
  }
}

TEST(GpuBatchNorm, MergesBlocksAndPassesInOrder) {
  Random random(1);
  NormCase planes(random, 2, {3, 50'001}, FloatType::float32);
  planes.options.layout = ChannelLayout::channels_first;
  planes.expect_same();
  NormCase(random, 2, {1'050'000, 1}, FloatType::float32).expect_same();
}

}  // namespace
}  // namespace quantjit::test
