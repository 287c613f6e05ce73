#include <quantjit/linear.h>

#include "base/backend.h"
#include "linear/stored.h"
#include "linear/weights.h"
#include "support.h"

namespace quantjit::test {
namespace {

LinearOptions draw_linear_options(Random& random) {
  LinearOptions options{
      .weight_type = random.one_in(2) ? WeightType::int8 : random.any<WeightType>(),
      .activation = random.activation(),
      .input_scale_log2 = random.pick({0, 0, -60, 3, 60}),
      .output = random.output_format()};
  if (!is_quantized(options.weight_type)) return options;
  options.weight_group = random.pick<std::size_t>({0, 0, 0, 32, 64, 128, 256});
  options.activation_group = random.pick<std::size_t>({0, 0, 0, 32, 64, 128, 256});
  options.weight_range = random.any<WeightRange>();
  options.int8_mode = random.any<Int8Mode>();
  return options;
}

struct LinearRequest {
  LinearRequest(Random& random, const Linear& layer, std::size_t count)
      : rows(count),
        in_stride(layer.shape().inputs + random.pick<std::size_t>({0, 0, 1, 8})),
        out_stride(layer.shape().outputs + random.pick<std::size_t>({0, 0, 3, 8})),
        in_type(random.any<FloatType>()),
        in(draw_values(random, rows * in_stride, random.one_in(2))) {
    for (std::size_t row = 0; row < rows; ++row) {
      const float factor =
          random.one_in(4) ? random.pick({0.0F, 0x1p-80F, 0x1p-140F, 0x1p80F, 0x1p125F}) : 1;
      for (float& value : std::span(in).subspan(row * in_stride, in_stride)) value *= factor;
    }
    if (layer.options().output.type == FloatType::float32 && random.one_in(2))
      terms = random.gaussians(2 * rows * layer.shape().outputs);
  }

  HostFloats run(const Linear& layer) const {
    cuda::Staging staged(layer.options().device);
    HostFloats input(in, in_type);
    HostFloats out(rows * out_stride, layer.options().output.type);
    LinearRunOptions options{in_stride, out_stride, nullptr,
                             staged.scratch(layer.scratch_size(rows))};
    const std::span<const float> both = staged(terms);
    if (!both.empty()) options.cross = {both.first(both.size() / 2), both.last(both.size() / 2)};
    must(layer.run(staged(ConstFloatSpan(input.view())), rows, staged(out.view()), options));
    staged.finish();
    return out;
  }

  std::size_t rows;
  std::size_t in_stride;
  std::size_t out_stride;
  FloatType in_type;
  std::vector<float> in;
  std::vector<float> terms;
};

void expect_same_products(const Linear& layer, const LinearRequest& request, Device device = kGpu) {
  const Linear moved = on_device(layer, device);
  EXPECT_EQ(moved.options().device, device);
  EXPECT_TRUE(same_bits(request.run(moved).view(), request.run(layer).view()));
}

Linear draw_layer(Random& random, LinearShape shape, const LinearOptions& options) {
  return must(Linear::create(shape, random.gaussians(shape.inputs * shape.outputs),
                             random.gaussians(shape.outputs), options));
}

TEST(GpuLinear, EqualsTheReference) {
  for_each_gpu_seed(12, [](Random& random) {
    const std::size_t inputs =
        random.one_in(3) ? 64 * random.between(1, 6) : random.between(1, 400);
    LinearOptions options = draw_linear_options(random);
    options.isa = Isa::reference;
    const Linear layer = draw_layer(random, {inputs, random.between(1, 140)}, options);
    for (const std::size_t most : {3U, 40U, 140U})
      expect_same_products(layer, {random, layer, random.between(0, most)});
  });
}

// These batches reach every tile, whether the GPU has two multiprocessors or a hundred. They are
// compared with the CPU's fastest kernels, which other tests tie to the reference.
TEST(GpuLinear, EqualsTheCpuOnEveryTile) {
  Random random(1);
  const std::vector<std::size_t> batches =
      is_slow() ? std::vector<std::size_t>{5, 60, 250}
                : std::vector<std::size_t>{5, 300, 2000, 8400, 20'001};
  for (const LinearOptions& options : {LinearOptions{.weight_range = WeightRange::with_zero_points},
                                       {.weight_group = 64},
                                       {.weight_type = WeightType::float16}}) {
    const Linear layer = draw_layer(random, {is_slow() ? 420U : 1100U, 250}, options);
    for (const std::size_t rows : batches) expect_same_products(layer, {random, layer, rows});
    if (is_emulated()) expect_same_products(layer, {random, layer, 250}, Device::cuda(1));
  }
}

TEST(GpuLinear, IsExactForTheWorstCodesInTheLongestSegments) {
  constexpr LinearShape kShape{70'000, 3};
  std::vector<std::int8_t> codes(kShape.inputs * kShape.outputs, -128);
  std::fill_n(codes.begin(), kShape.inputs, 127);
  const Linear layer = must(Linear::from_quantized(
      kShape, {codes, std::array{1.0F}, std::array{-128, 127, 0}}, {}, {.isa = Isa::reference}));
  Random random(2);
  LinearRequest request(random, layer, 3);
  std::fill_n(request.in.begin(), request.in_stride, 1.0F);
  std::fill_n(&request.in[request.in_stride], request.in_stride, -1.0F);
  expect_same_products(layer, request);
}

TEST(GpuLinear, QuantizesLongRowsInGroups) {
  Random random(3);
  const Linear layer = draw_layer(
      random, {9001, 5}, {.activation_group = 128, .weight_range = WeightRange::with_zero_points});
  expect_same_products(layer, {random, layer, 6});
}

TEST(GpuLinear, TakesAHugeBatchInPasses) {
  if (is_slow()) GTEST_SKIP() << "a pass has 64 MB of codes";
  Random random(4);
  const Linear layer = draw_layer(random, {3, 5}, {});
  LinearRequest request(random, layer, 1'000'003);
  request.terms = random.gaussians(2 * request.rows * 5);
  EXPECT_LT(on_device(layer, kGpu).scratch_size(request.rows), std::size_t{65} << 20);
  expect_same_products(layer, request);
}

}  // namespace
}  // namespace quantjit::test
