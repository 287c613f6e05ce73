#include <bit>
#include <cmath>
#include <cstring>

#include <quantjit/batch_norm.h>
#include <quantjit/conv2d.h>
#include <quantjit/linear.h>

#include "ref/batch_norm.h"
#include "support/fuzz.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

using Floats = std::vector<float>;

QUANTJIT_PER_ISA(BatchNormTest, tested_base_isas());
QUANTJIT_PER_ISA(BatchNormKernels, generated_only(tested_base_isas()));

struct NormCase {
  NormCase(Random& random, std::size_t channel_count, BatchShape batch_shape)
      : channels(channel_count),
        shape(batch_shape),
        options{random.any<ChannelLayout>(), random.any<FloatType>(), 1e-5, random.activation()},
        in_place(random.one_in(3)),
        in(random.gaussians(shape.batch * shape.spatial * channels)),
        weight(random.gaussians(random.one_in(3) ? 0 : channels)),
        bias(random.gaussians(random.one_in(3) ? 0 : channels)) {}

  std::size_t channel_of(std::size_t i) const {
    return (options.layout == ChannelLayout::channels_last ? i : i / shape.spatial) % channels;
  }

  struct Outcome {
    Floats trained;
    Floats inferred;
    Floats running;
    std::vector<double> statistics;
  };

  /// One training step, and then inference with the running statistics that it left.
  Outcome run(Isa isa, Edge edge, Executor* executor = nullptr) const {
    BatchNormOptions chosen = options;
    chosen.isa = isa;
    const GuardedBuffer source = guarded_floats(in, options.type, edge);
    const auto through = [&](const auto& call) {
      const GuardedBuffer out(source.as().size(), edge);
      if (in_place) std::ranges::copy(source.as(), out.as().begin());
      must(call((in_place ? out : source).floats(options.type), out.floats(options.type)));
      return to_floats(out.floats(options.type));
    };
    Outcome outcome{.trained = {},
                    .inferred = {},
                    .running = Floats(2 * channels, 1),
                    .statistics = std::vector<double>(2 * channels)};
    const std::span running(outcome.running);
    const std::span statistics(outcome.statistics);
    const auto training = must(BatchNormTraining::create(channels, chosen));
    EXPECT_EQ(training.isa(), isa);
    const GuardedBuffer scratch(training.scratch_size(), edge);
    outcome.trained = through([&](ConstFloatSpan x, FloatSpan y) {
      return training.run(x, shape, y,
                          {weight, bias, running.first(channels), running.last(channels), 0.1,
                           statistics.first(channels), statistics.last(channels)},
                          {executor, scratch.as<std::byte>()});
    });
    const auto inference =
        BatchNorm::create({running.first(channels), running.last(channels), weight, bias}, chosen);
    if (!inference.ok()) return outcome;  // The input held a NaN or an infinity.
    outcome.inferred = through(
        [&](ConstFloatSpan x, FloatSpan y) { return inference->run(x, shape, y, {executor}); });
    return outcome;
  }

  void expect_equals_reference(Isa isa, Edge edge, Executor* executor = nullptr) const {
    const Outcome actual = run(isa, edge, executor);
    const Outcome expected = run(Isa::reference, edge);
    EXPECT_TRUE(same_bits(actual.trained, expected.trained));
    EXPECT_TRUE(same_bits(actual.inferred, expected.inferred));
    EXPECT_TRUE(same_bits(actual.running, expected.running));
    EXPECT_TRUE(std::ranges::equal(actual.statistics, expected.statistics, [](double a, double b) {
      return a == b || (std::isnan(a) && std::isnan(b));
    }));
  }

  /// The largest error of the normalized values against two passes in float64.
  double worst_error(const Floats& out) const {
    const auto count = static_cast<double>(shape.batch * shape.spatial);
    std::vector<double> mean(channels);
    std::vector<double> variance(channels);
    for (std::size_t i = 0; i < in.size(); ++i) mean[channel_of(i)] += in[i];
    for (double& sum : mean) sum /= count;
    for (std::size_t i = 0; i < in.size(); ++i)
      variance[channel_of(i)] += std::pow(in[i] - mean[channel_of(i)], 2) / count;
    double worst = 0;
    for (std::size_t i = 0; i < in.size(); ++i) {
      const double exact =
          (in[i] - mean[channel_of(i)]) / std::sqrt(variance[channel_of(i)] + options.eps);
      const double error = std::abs(out[i] - exact) / std::max(1.0, std::abs(exact));
      if (!(error <= worst)) worst = std::isnan(error) ? INFINITY : error;
    }
    return worst;
  }

  void make_plain(double eps) {
    options = {.layout = options.layout, .eps = eps};
    weight.clear();
    bias.clear();
  }

  std::size_t channels;
  BatchShape shape;
  BatchNormOptions options;
  bool in_place;
  Floats in;
  Floats weight;
  Floats bias;
};

NormCase draw_norm_case(Random& random) {
  const std::size_t channels = random.between(1, random.pick<std::size_t>({3, 40, 1100}));
  const std::size_t spatial = random.one_in(3) ? 1 : random.between(1, 4000 / channels);
  return {random, channels, {random.between(2, 2 + 9000 / channels / spatial), spatial}};
}

TEST_P(BatchNormKernels, EqualsTheReference) {
  for_each_seed(300, [&](Random& random) {
    NormCase norm = draw_norm_case(random);
    if (random.one_in(4)) norm.in[random.between(0, norm.in.size() - 1)] = random.awkward_float();
    norm.expect_equals_reference(GetParam(), random.edge());
  });
}

// These rows start on cache lines, so they are streamed whenever the seed makes the caches small.
TEST_P(BatchNormKernels, StreamsAlignedRows) {
  for_each_seed(30, [&](Random& random) {
    NormCase norm(random, 16 * random.between(1, 6), {2, 16 * random.between(1, 6)});
    norm.options.type = FloatType::float32;
    norm.expect_equals_reference(GetParam(), random.edge());
  });
}

TEST_P(BatchNormKernels, HandlesEveryTail) {
  Random random(1);
  for (std::size_t size = 1; size <= 130; ++size) {
    NormCase(random, size, {2, 1}).expect_equals_reference(GetParam(), Edge::back);
    NormCase planes(random, 2, {2, size});
    planes.options.layout = ChannelLayout::channels_first;
    planes.expect_equals_reference(GetParam(), Edge::back);
  }
}

/// Values whose magnitudes differ by up to 2^40. Sums of ordinary floats are often exact in fp64,
/// and would come out the same in any order.
Floats order_sensitive_values(Random& random, std::size_t count) {
  Floats values = random.gaussians(count);
  for (float& value : values) value = std::ldexp(value, -static_cast<int>(random.between(0, 40)));
  return values;
}

std::array<std::uint64_t, 3> bits_of(const Moments& moments) {
  return {moments.count, std::bit_cast<std::uint64_t>(moments.mean),
          std::bit_cast<std::uint64_t>(moments.squared_deviations)};
}

// The kernels' driver divides a channel into blocks on its own. A block has 1,024 values where
// channels are adjacent in memory, and otherwise 65,536. Rounding to fp32 would hide a different
// order of summation, so this compares the fp64 moments.
TEST_P(BatchNormKernels, SumAcrossBlocksInTheReferencesOrder) {
  constexpr std::size_t kChannels = 3;
  Random random(1);
  for (const BatchShape shape :
       {BatchShape{1025, 1}, {7, 500}, {1, 65'537}, {3, 46'001}, {1400, 49}}) {
    const Floats in = order_sensitive_values(random, shape.batch * shape.spatial * kChannels);
    for (const ChannelLayout layout : enumerators<ChannelLayout>()) {
      SCOPED_TRACE(testing::Message()
                   << spelling(layout) << ", " << shape.batch << " x " << shape.spatial);
      std::array<Moments, kChannels> moments{};
      BackwardsExecutor executor;
      must(must(BatchNormTraining::create(kChannels, {.layout = layout, .isa = GetParam()}))
               .accumulate(in, shape, moments, {&executor}));
      const std::size_t inner = layout == ChannelLayout::channels_last ? 1 : shape.spatial;
      const ref::ChannelTensor tensor{std::as_bytes(std::span(in)).data(), FloatType::float32,
                                      shape.batch * shape.spatial / inner, kChannels, inner};
      for (std::size_t channel = 0; channel < kChannels; ++channel)
        EXPECT_EQ(bits_of(moments[channel]), bits_of(ref::measure_channel(tensor, channel)));
    }
  }
}

TEST_P(BatchNormTest, GivesTheSameBitsWhenSplit) {
  BackwardsExecutor executor;
  for_each_seed(6, [&](Random& random) {
    NormCase(random, 2, {3, random.between(46'000, 50'000)})
        .expect_equals_reference(GetParam(), Edge::back, &executor);
  });
  EXPECT_GT(executor.tasks, 1U);
}

TEST_P(BatchNormTest, IsAccurateAtAnyMagnitudeAndFarFromZero) {
  for_each_seed(200, [&](Random& random) {
    NormCase norm = draw_norm_case(random);
    const auto [mean, deviation] = random.pick<std::pair<float, float>>({{0, 1},
                                                                         {1e6F, 1},
                                                                         {-1e4F, 1},
                                                                         {3e38F, 3e32F},
                                                                         {1e38F, 5e37F},
                                                                         {0, 7e37F},
                                                                         {1e-30F, 1e-36F},
                                                                         {0, 1e-40F}});
    norm.make_plain(deviation < 1 ? 1e-100 : 1e-5);
    for (float& value : norm.in) value = std::clamp(mean + deviation * value, -3.4e38F, 3.4e38F);
    // Deviations are measured from the first value, so an outlier there is the worst case.
    if (random.one_in(4))
      norm.in[0] = mean > 1e38F ? -3e38F : mean + 1000 * std::min(deviation, 1e35F);
    EXPECT_LT(norm.worst_error(norm.run(GetParam(), Edge::back).trained), 1e-5)
        << mean << " +- " << deviation;
  });
}

TEST_P(BatchNormTest, IsAccurateOnALargeImageBatch) {
  if (std::getenv("QUANTJIT_TEST_ISAS") != nullptr) GTEST_SKIP() << "too large for an emulator";
  Random random(1);
  NormCase norm(random, 64, {32, std::size_t{56} * 56});
  norm.options.layout = ChannelLayout::channels_last;
  norm.make_plain(1e-5);
  for (float& value : norm.in) value += 1e4F;
  EXPECT_LT(norm.worst_error(norm.run(GetParam(), Edge::back).trained), 1e-5);
}

BatchNormTraining one_channel() {
  return must(BatchNormTraining::create(1, {.isa = PerIsa::GetParam()}));
}

TEST_P(BatchNormTest, UpdatesRunningStatisticsAsPyTorchDoes) {
  Floats out(4);
  Floats mean = {0};
  Floats variance = {1};
  must(one_channel().run(Floats{1'000'001, 1'000'002, 1'000'003, 1'000'004}, {4}, out,
                         {.running_mean = mean, .running_variance = variance}));
  for (const auto& [i, expected] :
       {std::pair{0U, -1.341635}, {1U, -0.447212}, {2U, 0.447212}, {3U, 1.341635}})
    EXPECT_NEAR(out[i], expected, 1e-6);
  EXPECT_FLOAT_EQ(mean[0], 100'000.25F);
  EXPECT_FLOAT_EQ(variance[0], 1.0666667F);

  must(one_channel().run(Floats{3e38F, -3e38F}, {2}, out, {.running_variance = variance}));
  EXPECT_EQ(variance[0], INFINITY);
}

TEST_P(BatchNormTest, AConstantGivesExactlyTheBias) {
  for (const auto& [value, weight] : {std::pair{1e10F, 3.0F}, {1e35F, 1e27F}}) {
    Floats values(100, value);
    must(
        one_channel().run(values, {100}, values, {.weight = Floats{weight}, .bias = Floats{0.7F}}));
    EXPECT_EQ(values, Floats(100, 0.7F));
  }
}

TEST_P(BatchNormTest, ATinyWeightOnHugeValuesKeepsItsDigits) {
  Floats values = {1e29F, -1e29F};
  must(one_channel().run(values, {2}, values, {.weight = Floats{1e-15F}}));
  EXPECT_FLOAT_EQ(values[0], 1e-15F);
}

TEST_P(BatchNormTest, TakesAScaleFarBeyondFloat32) {
  for (const auto& [size, weight, eps] : {std::tuple{1e38F, 1e-28F, 1e-5},
                                          {3e38F, 1e-37F, 1e-5},
                                          {1e-40F, 1e20F, 1e-90},
                                          {1e-44F, 1e30F, 0.0}}) {
    Floats values = {size, -size};
    must(must(BatchNormTraining::create(1, {.eps = eps, .isa = GetParam()}))
             .run(values, {2}, values, {.weight = std::array{weight}}));
    EXPECT_FLOAT_EQ(values[0], weight);
    EXPECT_FLOAT_EQ(values[1], -weight);
  }
}

TEST_P(BatchNormTest, MergedPartsNormalizeLikeTheWhole) {
  Floats in = Random(1).gaussians(100);
  for (float& value : in) value += 1e5F;
  std::array<Moments, 1> first{};
  std::array<Moments, 1> second{};
  must(one_channel().accumulate(std::span(in).first(1), {1}, first));
  must(one_channel().accumulate(std::span(in).subspan(1, 39), {39}, first));
  must(one_channel().accumulate(std::span(in).last(60), {60}, second));
  first[0].merge(second[0]);
  EXPECT_EQ(first[0].count, 100U);
  Floats whole(100);
  Floats part(1);
  must(one_channel().run(in, {100}, whole));
  must(one_channel().run(in, {1}, part, {.moments = first}));
  EXPECT_FLOAT_EQ(part[0], whole[0]);
}

TEST_P(BatchNormTest, ThePlansInstructionSetIsTheOneThatRuns) {
  const GuardedBuffer out(2 * sizeof(float), Edge::back);
  EXPECT_EQ(out.is_first_touched_by_generated_code([&] {
    must(one_channel().run(Floats{1, 2}, {2}, out.as<float>()));
  }),
            GetParam() != Isa::reference);
}

TEST(FoldBatchNorm, EqualsTheLayerFollowedByTheNorm) {
  Random random(1);
  const Floats mean = random.gaussians(3);
  const Floats variance = {0.5F, 2, 0};
  const Floats scale = random.gaussians(3);
  const BatchNormParameters parameters{mean, variance, scale, mean};
  const Floats in = random.gaussians(8);
  const std::array<std::function<Floats(const Floats&, const Floats&)>, 2> layers = {
      [&](const Floats& weights, const Floats& bias) {
        Floats out(3);
        must(must(Linear::create({8, 3}, weights, bias, {.weight_type = WeightType::float32}))
                 .run(in, 1, out));
        return out;
      },
      [&](const Floats& weights, const Floats& bias) {
        Floats out(3);
        must(must(Conv2d::create({2, 3, {2, 2}}, weights, bias)).run(in, 1, {2, 2}, out));
        return out;
      }};
  for (const auto& layer : layers) {
    Floats weights = random.gaussians(24);
    Floats bias = random.gaussians(3);
    Floats expected = layer(weights, bias);
    must(must(BatchNorm::create(parameters)).run(expected, {1}, expected));
    must(fold_batch_norm(parameters, 1e-5, weights, bias));
    EXPECT_LT(relative_error(layer(weights, bias), {expected.begin(), expected.end()}), 1e-5);
  }
}

TEST(BatchNormErrors, LeaveTheRunningStatisticsAlone) {
  const auto plan = must(BatchNormTraining::create(2));
  Floats in(9, 5);
  Floats out(8);
  Floats mean(2);
  EXPECT_TRUE(fails_with(plan.run(in, {1}, out, {.running_mean = mean}),
                         "more than one value per channel"));
  EXPECT_TRUE(fails_with(plan.run(in, {5}, out, {.running_mean = mean}), "the input is too short"));
  EXPECT_TRUE(fails_with(plan.run(in, {4}, out, {.weight = Floats(3), .running_mean = mean}),
                         "weight holds 3"));
  EXPECT_TRUE(
      fails_with(plan.run(in, {4}, out, {.running_mean = mean, .momentum = 2}), "momentum is 2"));
  EXPECT_TRUE(fails_with(plan.run(in, {4}, out, {.running_mean = mean, .running_variance = mean}),
                         "overlap"));
  EXPECT_TRUE(fails_with(plan.run(in, {4}, std::span(in).last(8), {.running_mean = mean}),
                         "overlaps the input"));
  EXPECT_EQ(mean, Floats(2));
}

TEST(BatchNormErrors, AFailingExecutorLeavesTheRunningStatisticsAlone) {
  struct FailsOnce final : Executor {
    void parallel_for(std::size_t /*count*/, Task /*task*/) override {
      throw std::runtime_error("no threads");
    }
  } executor;
  Floats values(200'000, 5);
  Floats mean(1);
  const std::array<Moments, 1> moments = {{{2, 5, 1}}};
  EXPECT_TRUE(fails_with(must(BatchNormTraining::create(1))
                             .run(values, {values.size()}, values,
                                  {.running_mean = mean, .moments = moments}, {&executor}),
                         "no threads", StatusCode::internal));
  EXPECT_EQ(mean, Floats(1));
}

TEST(BatchNormErrors, BadParameters) {
  EXPECT_TRUE(fails_with(BatchNorm::create({Floats{0}, Floats{-1}}), "variance element 0 is -1"));
  EXPECT_TRUE(fails_with(BatchNorm::create({Floats{0}, Floats{-1}}, {.eps = 2}), "is -1"));
  EXPECT_TRUE(fails_with(BatchNorm::create({Floats{NAN}, Floats{1}}), "mean element 0 is nan"));
  EXPECT_TRUE(fails_with(BatchNorm::create({Floats{0}, Floats{1, 1}}), "variance holds 2"));
  EXPECT_TRUE(fails_with(BatchNormTraining::create(1, {.eps = -1}), "eps is -1"));
  EXPECT_TRUE(fails_with(BatchNormTraining::create(0), "number of channels is 0"));
  Floats weights = {1, 3e38F};
  Floats bias = {0};
  EXPECT_TRUE(fails_with(fold_batch_norm({Floats{0}, Floats{0}}, 1e-5, weights, bias),
                         "folded weights element 1 is inf"));
  EXPECT_EQ(weights[0], 1);
}

}  // namespace
}  // namespace quantjit::test
