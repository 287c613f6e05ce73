#include <cmath>

#include <quantjit/conv2d.h>

#include "support/fuzz.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

using Floats = std::vector<float>;

QUANTJIT_PER_ISA(Conv2dTest, tested_base_isas());
QUANTJIT_PER_ISA(Conv2dKernels, generated_only(tested_base_isas()));

struct ConvCase {
  /// Draws the geometry for these channels per group.
  ConvCase(Random& random, std::size_t groups, std::size_t channels, std::size_t outputs,
           bool local)
      : shape{groups * channels, groups * outputs, {random.between(1, 4), random.between(1, 4)}},
        options{.groups = groups, .activation = random.activation()},
        is_local(local),
        batch(random.pick<std::size_t>({0, 1, 1, 1, 2, 7})) {
    const auto draw = [&](std::size_t low, std::size_t high) {
      return random.one_in(2) ? low : random.between(low, high);
    };
    options.stride = {draw(1, 3), draw(1, 3)};
    options.dilation = {draw(1, 3), draw(1, 3)};
    options.padding = {draw(0, 5), draw(0, 5), draw(0, 5), draw(0, 5)};
    const std::size_t most = local || shape.out_channels * channels > 500 ? 2 : 9;
    const auto draw_extent = [&](std::size_t kernel, std::size_t dilation, std::size_t padding) {
      const std::size_t span = (kernel - 1) * dilation + 1;
      return (span > padding ? span - padding : 1) + random.between(0, most);
    };
    image = {draw_extent(shape.kernel.height, options.dilation.height,
                         options.padding.top + options.padding.bottom),
             draw_extent(shape.kernel.width, options.dilation.width,
                         options.padding.left + options.padding.right)};
    draw_data(random);
  }

  void draw_data(Random& random) {
    const std::size_t filters =
        shape.out_channels * (is_local ? output().height * output().width : 1);
    in = random.gaussians(batch * image.height * image.width * shape.in_channels);
    weights = random.gaussians(filters * filter_size());
    bias = random.gaussians(random.pick<std::size_t>({0, shape.out_channels, filters}));
  }

  std::size_t filter_size() const {
    return shape.in_channels / options.groups * shape.kernel.height * shape.kernel.width;
  }

  Size2d output() const {
    const Padding2d& pad = options.padding;
    return {
        (image.height + pad.top + pad.bottom - (shape.kernel.height - 1) * options.dilation.height -
         1) / options.stride.height +
            1,
        (image.width + pad.left + pad.right - (shape.kernel.width - 1) * options.dilation.width -
         1) / options.stride.width +
            1};
  }

  GuardedBuffer run(Isa isa, Edge edge, Executor* executor = nullptr) const {
    Conv2dOptions chosen = options;
    chosen.isa = isa;
    const GuardedBuffer images = guarded_copy(in, edge);
    GuardedBuffer out(batch * output().height * output().width * shape.out_channels * sizeof(float),
                      edge);
    if (is_local) {
      const auto plan = must(LocalConv2d::create(shape, image, weights, bias, chosen));
      must(plan.run(images.as<float>(), batch, out.as<float>(), {executor}));
    } else {
      const auto plan = must(Conv2d::create(shape, weights, bias, chosen));
      EXPECT_EQ(plan.isa(), isa);
      must(plan.run(images.as<float>(), batch, image, out.as<float>(), {executor}));
    }
    return out;
  }

  void expect_equals_reference(Isa isa, Edge edge, Executor* executor = nullptr) const {
    EXPECT_TRUE(
        same_bits(run(isa, edge, executor).as<float>(), run(Isa::reference, edge).as<float>()));
  }

  /// One output of the first image in float64, before the activation. The second value is the sum
  /// of its terms' magnitudes, to which the rounding error is proportional.
  std::pair<double, double> exact(std::size_t position, std::size_t channel) const {
    const std::size_t filter = (is_local ? position * shape.out_channels : 0) + channel;
    const std::size_t channels = shape.in_channels / options.groups;
    double sum = bias.empty() ? 0 : bias[filter % bias.size()];
    double magnitude = std::abs(sum);
    for (std::size_t i = 0; i < filter_size(); ++i) {
      const std::size_t y = position / output().width * options.stride.height +
                            i / shape.kernel.width % shape.kernel.height * options.dilation.height;
      const std::size_t x = position % output().width * options.stride.width +
                            i % shape.kernel.width * options.dilation.width;
      const Padding2d& pad = options.padding;
      if (y < pad.top || y >= pad.top + image.height || x < pad.left || x >= pad.left + image.width)
        continue;
      const std::size_t input =
          channel * options.groups / shape.out_channels * channels + i * channels / filter_size();
      const double term =
          double{weights[filter * filter_size() + i]} *
          in[((y - pad.top) * image.width + x - pad.left) * shape.in_channels + input];
      sum += term;
      magnitude += std::abs(term);
    }
    return {sum, magnitude};
  }

  Conv2dShape shape;
  Conv2dOptions options;
  bool is_local;
  std::size_t batch;
  Size2d image;
  Floats in;
  Floats weights;
  Floats bias;
};

ConvCase draw_conv_case(Random& random) {
  const auto up_to = [&](std::initializer_list<std::size_t> limits) {
    return random.between(1, random.pick(limits));
  };
  const bool local = random.one_in(4);
  if (random.one_in(3)) {
    const std::size_t multiplier = up_to({1, 1, 5, 70});
    return {random, up_to({multiplier > 5 ? 4U : 80U}), 1, multiplier, local};
  }
  const std::size_t groups = up_to({1, 3});
  const std::size_t channels = up_to({4, 20, 200});
  return {random, groups, channels, up_to({channels > 20 ? 10U : 80U}), local};
}

TEST_P(Conv2dKernels, EqualsTheReference) {
  for_each_seed(500, [&](Random& random) {
    ConvCase conv = draw_conv_case(random);
    if (!conv.in.empty() && random.one_in(5))
      conv.in[random.between(0, conv.in.size() - 1)] = random.awkward_float();
    conv.expect_equals_reference(GetParam(), random.edge());
  });
}

TEST_P(Conv2dTest, IsCloseToFloat64) {
  for_each_seed(100, [&](Random& random) {
    ConvCase conv = draw_conv_case(random);
    conv.options.activation = {};
    conv.batch = 1;
    conv.draw_data(random);
    const Floats out = to_floats(conv.run(GetParam(), Edge::back).as<float>());
    for (std::size_t i = 0; i < out.size(); i += 1 + out.size() / 200) {
      const auto [sum, magnitude] =
          conv.exact(i / conv.shape.out_channels, i % conv.shape.out_channels);
      ASSERT_NEAR(out[i], sum, 8 * 0x1p-24 * magnitude) << i;
    }
  });
}

TEST_P(Conv2dKernels, HandlesEveryTail) {
  Random random(1);
  for (std::size_t size = 1; size <= 66; ++size) {
    for (ConvCase conv :
         {ConvCase(random, 1, 1 + size % 5, size, false), ConvCase(random, size, 1, 1, false)}) {
      conv.options = {.padding = {1, 1, 1, 1}, .groups = conv.options.groups};
      conv.image = {2, 3};
      conv.batch = 1;
      conv.draw_data(random);
      conv.expect_equals_reference(GetParam(), Edge::back);
    }
  }
}

// Wide images and many channels reach the sweep over panels, and with a small L2 its prefetching.
TEST_P(Conv2dKernels, LargeDepthwiseLayersEqualTheReference) {
  for_each_seed(30, [&](Random& random) {
    const std::size_t groups = random.between(30, 140);
    ConvCase layer(random, groups, 1, random.pick<std::size_t>({1, 1, 2, 3}), false);
    layer.batch = random.between(1, 2);
    layer.image.width += random.between(20, 50);
    layer.draw_data(random);
    BackwardsExecutor executor;
    layer.expect_equals_reference(GetParam(), random.edge(),
                                  random.one_in(2) ? &executor : nullptr);
  });
}

TEST_P(Conv2dTest, GivesTheSameBitsWhenSplit) {
  BackwardsExecutor executor;
  for_each_seed(12, [&](Random& random) {
    const bool local = random.one_in(3);
    ConvCase conv(random, 1, local ? 4 : 70, local ? 8 : 70, local);
    conv.shape.kernel = {3, 3};
    conv.options = {.padding = {1, 1, 1, 1}};
    conv.batch = local ? 100 : 1;
    conv.image = {local ? 5 : random.pick<std::size_t>({8, 14}), 9};
    conv.draw_data(random);
    conv.expect_equals_reference(GetParam(), Edge::back, &executor);
  });
  EXPECT_GT(executor.tasks, 1U);
}

TEST_P(Conv2dTest, WorksOnAnImageSmallerThanTheFilter) {
  const auto conv = must(Conv2d::create({1, 1, {3, 3}}, Floats{1, 2, 3, 4, 5, 6, 7, 8, 9},
                                        Floats{100}, {.padding = {1, 1, 1, 4}, .isa = GetParam()}));
  const GuardedBuffer in = guarded_copy(Floats{2}, Edge::back);
  Floats out(4);
  EXPECT_EQ(in.is_first_touched_by_generated_code([&] {
    must(conv.run(in.as<float>(), 1, {1, 1}, out));
  }),
            GetParam() != Isa::reference);
  EXPECT_EQ(out, (Floats{110, 108, 100, 100}));
}

// Each output has one product. Visiting the padding for each would not finish in any test's time.
TEST_P(Conv2dTest, TakesNoTimeOverThePadding) {
  constexpr std::size_t kSize = 400;
  const Floats weights = Random(1).gaussians(kSize * kSize);
  const auto plan = must(
      Conv2d::create({1, 1, {kSize, kSize}}, weights, {},
                     {.padding = {kSize - 1, kSize - 1, kSize - 1, kSize - 1}, .isa = GetParam()}));
  Floats out(weights.size());
  BackwardsExecutor executor;
  must(plan.run(Floats{1}, 1, {1, 1}, out, {&executor}));
  EXPECT_TRUE(std::equal(out.begin(), out.end(), weights.rbegin()));
}

TEST(Conv2dOptions, ShortListsMeanWhatTheyDoInPyTorch) {
  const std::vector<float> weights(9);
  const auto layer =
      must(Conv2d::create({1, 1, {3}}, weights, {}, {.stride = {2}, .padding = {1, 2}}));
  const Size2d size = must(layer.output_size({33, 33}));
  EXPECT_EQ(std::pair(size.height, size.width), std::pair(std::size_t{17}, std::size_t{18}));
}

TEST(Conv2dErrors, BadShapes) {
  EXPECT_TRUE(fails_with(Conv2d::create({1, 1, {5, 5}}, Floats(9)),
                         "weights holds 9 elements, but the shape has 25"));
  EXPECT_TRUE(fails_with(Conv2d::create({8, 6}, Floats(6), {}, {.groups = 8}),
                         "6 output channels do not divide into 8 groups"));
  EXPECT_TRUE(fails_with(Conv2d::create({1, 1}, Floats(1), {}, {.stride = {1, 0}}),
                         "stride_width is 0, outside [1, 65536]"));
  EXPECT_TRUE(fails_with(Conv2d::create({1, 1}, Floats(1), {}, {.groups = 0}), "groups is 0"));
  EXPECT_TRUE(fails_with(Conv2d::create({1, 1}, Floats{NAN}), "weights element 0 is nan"));
  EXPECT_TRUE(fails_with(Conv2d::create({1, 2}, Floats(2), Floats(3)), "bias holds 3"));
  EXPECT_TRUE(fails_with(LocalConv2d::create({1, 1}, {2, 2}, Floats(3)), "but the shape has 4"));
}

TEST(Conv2dErrors, BadCalls) {
  const auto conv = must(Conv2d::create({1, 1, {3, 3}}, Floats(9)));
  Floats in(16);
  Floats out(3);
  EXPECT_TRUE(fails_with(conv.run(in, 1, {2, 8}, out),
                         "the output would be empty: the image's height is 2"));
  EXPECT_TRUE(fails_with(conv.output_size({3, 0}), "the image's width is 0"));
  EXPECT_TRUE(fails_with(conv.run(in, 1, {4, 4}, out), "the output is too short"));
  EXPECT_TRUE(fails_with(conv.run(in, 2, {3, 3}, out), "the input is too short"));
  EXPECT_TRUE(fails_with(conv.run(in, 1, {4, 4}, in), "overlaps the input"));
  EXPECT_TRUE(fails_with(conv.run(in, std::size_t{1} << 62, {4, 4}, out), "too large"));
}

}  // namespace
}  // namespace quantjit::test
