#include <quantjit/conv2d.h>

#include "conv/stored.h"
#include "support.h"

namespace quantjit::test {
namespace {

struct ConvCase {
  std::size_t filter_values() const {
    return shape.out_channels * shape.in_channels / options.groups * shape.kernel.height *
           shape.kernel.width;
  }

  Conv2dShape shape;
  Conv2dOptions options;
  Size2d image;
};

ConvCase draw_conv(Random& random) {
  const auto pair = [&](std::size_t most) {
    return Size2d{random.between(1, most), random.between(1, most)};
  };
  const auto groups = random.pick<std::size_t>({1, 1, 1, 3, 10});
  const std::size_t channels = groups == 10 ? 1 : random.pick<std::size_t>({3, 8, 20, 64, 70, 132});
  const std::size_t outputs = random.between(1, groups == 10 ? 4 : 70);
  ConvCase conv{{groups * channels, groups * outputs, pair(3)},
                {.stride = pair(2),
                 .padding = {random.between(0, 2), random.between(0, 2), random.between(0, 3),
                             random.between(0, 1)},
                 .dilation = pair(2),
                 .groups = groups,
                 .activation = random.activation(),
                 .isa = Isa::reference},
                {random.between(5, 7), random.between(5, 7)}};
  return conv;
}

/// `run(layer, in, out)` makes the call.
template <class Layer, class Run>
void expect_same_images(const Layer& layer, const std::vector<float>& in, std::size_t out_size,
                        std::size_t slack, const Run& run) {
  const auto results = [&](const Layer& plan) {
    cuda::Staging staged(plan.options().device);
    HostFloats input(in, FloatType::float32, slack);
    HostFloats out(out_size, FloatType::float32, slack);
    must(run(plan, staged(input.floats()), staged(out.floats())));
    staged.finish();
    return out;
  };
  const Layer moved = on_device(layer, kGpu);
  EXPECT_EQ(moved.options().device, kGpu);
  EXPECT_TRUE(same_bits(results(moved).view(), results(layer).view()));
}

void expect_same_conv(Random& random, const Conv2d& layer, Size2d image, std::size_t batch,
                      float magnitude = 1) {
  const Size2d out = must(layer.output_size(image));
  std::vector<float> in = draw_values(
      random, batch * image.height * image.width * layer.shape().in_channels, random.one_in(3));
  for (float& value : in) value *= magnitude;
  expect_same_images(layer, in, batch * out.height * out.width * layer.shape().out_channels,
                     random.pick<std::size_t>({0, 0, 1}),
                     [&](const Conv2d& plan, auto input, auto output) {
                       return plan.run(input, batch, image, output);
                     });
}

Conv2d make_conv(Random& random, const ConvCase& conv) {
  return must(Conv2d::create(conv.shape, random.gaussians(conv.filter_values()),
                             random.gaussians(conv.shape.out_channels), conv.options));
}

TEST(GpuConv2d, EqualsTheReference) {
  for_each_gpu_seed(8, [](Random& random) {
    const ConvCase conv = draw_conv(random);
    const Conv2d layer = make_conv(random, conv);
    for (const std::size_t batch : {1U, 5U}) expect_same_conv(random, layer, conv.image, batch);
  });
}

TEST(GpuConv2d, EqualsTheCpuOnEveryTile) {
  Random random(1);
  const Conv2d layer = make_conv(random, {{8, 61, {3, 3}}, {.padding = {1, 1, 1, 1}}, {}});
  const std::size_t scale = is_slow() ? 1 : 66;
  for (const std::size_t batch : {1U, 2U, 4U, 8U})
    expect_same_conv(random, layer, {5, 6}, scale * batch);
}

// The products underflow to zeros of either sign, which a tap on the padding must not change.
TEST(GpuConv2d, KeepsTheSignOfAZero) {
  Random random(2);
  const ConvCase conv{{4, 16, {3, 3}}, {.padding = {1, 1, 1, 1}, .isa = Isa::reference}, {4, 4}};
  std::vector<float> weights = random.gaussians(conv.filter_values());
  for (float& weight : weights) weight *= 0x1p-100F;
  const Conv2d layer =
      must(Conv2d::create(conv.shape, weights, std::vector(16, -0.0F), conv.options));
  expect_same_conv(random, layer, conv.image, 2, 0x1p-100F);
}

void expect_same_local_conv(Random& random, const ConvCase& conv) {
  const Size2d size = must(make_conv(random, conv).output_size(conv.image));
  const std::size_t positions = size.height * size.width;
  const LocalConv2d layer = must(LocalConv2d::create(
      conv.shape, conv.image, random.gaussians(positions * conv.filter_values()),
      random.gaussians(positions * conv.shape.out_channels), conv.options));
  for (const std::size_t batch : {1U, 6U}) {
    const std::size_t inputs =
        batch * conv.image.height * conv.image.width * conv.shape.in_channels;
    expect_same_images(layer, draw_values(random, inputs, random.one_in(3)),
                       batch * positions * conv.shape.out_channels, 0,
                       [&](const LocalConv2d& plan, auto input, auto output) {
                         return plan.run(input, batch, output);
                       });
  }
}

TEST(GpuConv2d, EqualsTheReferenceWithLocalFilters) {
  for_each_gpu_seed(5, [](Random& random) { expect_same_local_conv(random, draw_conv(random)); });
  Random random(3);
  expect_same_local_conv(
      random, {{70, 131, {3, 3}}, {.padding = {1, 0, 0, 1}, .isa = Isa::reference}, {3, 3}});
}

}  // namespace
}  // namespace quantjit::test
