// Layers with known answers, most of which once broke some other library.
#include <cmath>

#include <quantjit/linear.h>

#include "support/fuzz.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

using Floats = std::vector<float>;
using Codes = std::vector<std::int8_t>;
using Points = std::vector<std::int32_t>;

QUANTJIT_PER_ISA(LinearCases, tested_isas());

Linear from_floats(std::size_t inputs, const Floats& weights, LinearOptions options = {},
                   const Floats& bias = {}) {
  options.isa = PerIsa::GetParam();
  return must(Linear::create({inputs, weights.size() / inputs}, weights, bias, options));
}

/// One output, with a scale of 1.
Linear from_codes(const Codes& codes, const Points& zero_points = {}) {
  return must(Linear::from_quantized({codes.size(), 1}, {codes, Floats{1}, zero_points}, {},
                                     {.isa = PerIsa::GetParam()}));
}

Floats forward(const Linear& layer, const Floats& in) {
  const std::size_t rows = in.size() / layer.shape().inputs;
  Floats out(rows * layer.shape().outputs, NAN);
  must(layer.run(in, rows, out));
  return out;
}

std::vector<double> exact_product(const Floats& in, const Floats& weights) {
  std::vector<double> out(weights.size() / in.size());
  for (std::size_t i = 0; i < weights.size(); ++i)
    out[i / in.size()] += double{in[i % in.size()]} * weights[i];
  return out;
}

TEST_P(LinearCases, ProductsDoNotSaturate) {
  EXPECT_EQ(forward(from_codes({127, 127}), {255, 255}), Floats{64'770});
  EXPECT_EQ(forward(from_codes({-81, -80, 127, 0}), {210, 198, 234, 255}), Floats{-3132});
  EXPECT_EQ(forward(from_codes(Codes(64, -128)), Floats(64, 255)), Floats{-128 * 255 * 64});
  EXPECT_FLOAT_EQ(forward(from_floats(64, Floats(64, 1)), Floats(64, 1))[0], 64);
}

TEST_P(LinearCases, SumsDoNotOverflow) {
  constexpr std::size_t kInputs = std::size_t{1} << 17;
  EXPECT_EQ(forward(from_codes(Codes(kInputs, -128), {127}), Floats(kInputs, 255)),
            Floats{-255.0F * 255 * kInputs});
}

TEST_P(LinearCases, ColumnSumsAreExactOnBothSidesOfTheInt16Limit) {
  for (const std::size_t inputs : {256U, 257U}) {
    EXPECT_EQ(forward(from_codes(Codes(inputs, -128)), Floats(inputs, -255)),
              Floats{128.0F * 255 * static_cast<float>(inputs)});
  }
}

TEST_P(LinearCases, ARowDoesNotDependOnItsNeighbours) {
  const Linear layer = from_floats(2, {1, 1});
  const float alone = forward(layer, {0.1F, 0.2F})[0];
  EXPECT_NEAR(alone, 0.3, 1e-3);
  EXPECT_EQ(forward(layer, {1000, 0, 0.1F, 0.2F})[1], alone);
}

TEST_P(LinearCases, CodesAtTheirZeroPointGiveExactlyTheBias) {
  const auto layer = must(
      Linear::from_quantized({300, 2}, {Codes(600, 100), Floats{0.37F}, Points{100}}, Floats{1, -2},
                             {.weight_group = 128, .activation_group = 128, .isa = GetParam()}));
  EXPECT_EQ(forward(layer, Random(1).gaussians(600)), (Floats{1, -2, 1, -2}));
}

TEST_P(LinearCases, ZerosGiveExactlyTheBias) {
  for (const WeightRange range : {WeightRange::symmetric, WeightRange::with_zero_points}) {
    const Linear layer = from_floats(2, {0, 0, 3, -4}, {.weight_range = range}, {1, -2});
    EXPECT_EQ(forward(layer, {0, 0}), (Floats{1, -2}));
    EXPECT_EQ(forward(layer, {5, 7})[0], 1);
    EXPECT_EQ(forward(layer, {}), Floats{});
  }
}

TEST_P(LinearCases, ANonFiniteValueSpoilsItsOwnRowOnly) {
  Random random(1);
  const Linear layer = from_floats(17, random.gaussians(34), {.activation = Activation::relu()});
  const Floats in = random.gaussians(51);
  Floats expected = forward(layer, in);
  expected[2] = expected[3] = NAN;
  for (std::size_t k = 0; k < 17; ++k) {
    for (const float bad : {NAN, INFINITY, -INFINITY}) {
      Floats spoilt = in;
      spoilt[17 + k] = bad;
      EXPECT_TRUE(same_bits(forward(layer, spoilt), expected)) << bad << " at " << k;
    }
  }
}

TEST_P(LinearCases, RowsOfAnyMagnitudeKeepTheirAccuracy) {
  Random random(1);
  for (const auto& [row_size, weight_size] : {std::pair{1.0F, 1.0F},
                                              {1e-42F, 1e30F},
                                              {1e-30F, 1.0F},
                                              {1e-17F, 1e-17F},
                                              {1e30F, 1.0F},
                                              {8e37F, 1e-30F}}) {
    Floats in = random.gaussians(256);
    Floats weights = random.gaussians(in.size() * 64);
    for (float& value : in) value *= row_size;
    for (float& value : weights) value *= weight_size;
    for (const std::size_t group : {0U, 64U}) {
      const Linear layer =
          from_floats(in.size(), weights, {.weight_group = group, .activation_group = group});
      EXPECT_LT(relative_error(forward(layer, in), exact_product(in, weights)), 0.012) << row_size;
    }
  }
}

TEST_P(LinearCases, EachWeightFormatIsAsAccurateAsItsBitsAllow) {
  Random random(2);
  const Floats in = random.gaussians(300);
  Floats weights = random.gaussians(in.size() * 100);
  // With weights of one sign, zero points halve the quantization step.
  for (float& weight : weights) weight = std::abs(weight);
  const auto error = [&](const LinearOptions& options) {
    const Floats out = forward(from_floats(in.size(), weights, options), in);
    const std::vector<double> exact = exact_product(in, weights);
    double squares = 0;
    for (std::size_t i = 0; i < out.size(); ++i) squares += std::pow(out[i] - exact[i], 2);
    // The error per product. A product is about 1, so this is also the relative error.
    return std::sqrt(squares / static_cast<double>(weights.size()));
  };
  constexpr auto kZeroPoints = WeightRange::with_zero_points;
  EXPECT_LT(error({.weight_scales = WeightScales::per_tensor}), 0.02);
  EXPECT_LT(error({.weight_scales = WeightScales::per_tensor, .weight_range = kZeroPoints}), 0.02);
  EXPECT_LT(error({.weight_type = WeightType::int4}), 0.16);
  EXPECT_LT(
      error({.weight_type = WeightType::int4, .weight_group = 32, .weight_range = kZeroPoints}),
      0.06);
  EXPECT_LT(error({.weight_type = WeightType::bfloat16}), 0x1p-8);
  EXPECT_LT(error({.weight_type = WeightType::float16}), 0x1p-11);
  EXPECT_LT(error({.weight_type = WeightType::float32}), 1e-6);
}

TEST_P(LinearCases, AnInputScaleUndoesTheOutputScaleBefore) {
  for (const WeightType type : {WeightType::int8, WeightType::float32}) {
    std::vector<Float16> between(1);
    must(from_floats(1, {1000}, {.weight_type = type, .output = {FloatType::float16, -8}})
             .run(Floats{1024}, 1, between));
    Floats out(1);
    must(from_floats(1, {1}, {.weight_type = type, .input_scale_log2 = -8}, {5})
             .run(between, 1, out));
    EXPECT_FLOAT_EQ(out[0], 1'024'005);
  }
}

TEST_P(LinearCases, ThePlansInstructionSetIsTheOneThatRuns) {
  for (const WeightType type : {WeightType::int8, WeightType::float16}) {
    const Linear layer = from_floats(2, {1, 2}, {.weight_type = type});
    const GuardedBuffer in = guarded_copy(Floats{1, 2}, Edge::back);
    const GuardedBuffer out(sizeof(float), Edge::back);
    const auto run = [&] { must(layer.run(in.as<float>(), 1, out.as<float>())); };
    EXPECT_EQ(in.is_first_touched_by_generated_code(run), GetParam() != Isa::reference);
    EXPECT_EQ(out.is_first_touched_by_generated_code(run), GetParam() != Isa::reference);
  }
}

TEST(LinearErrors, BadWeightsAndOptions) {
  const auto create = [](const Floats& weights, const LinearOptions& options = {},
                         const Floats& bias = {}) {
    return Linear::create({2, 1}, weights, bias, options);
  };
  EXPECT_TRUE(fails_with(create({1, NAN}), "weights element 1 is nan"));
  EXPECT_TRUE(fails_with(create({1, 2, 3}), "weights holds 3 elements, but the shape has 2"));
  EXPECT_TRUE(
      fails_with(create({1, 1e6}, {.weight_type = WeightType::float16}), "too large for float16"));
  EXPECT_TRUE(fails_with(create({1, 2}, {}, {INFINITY}), "bias element 0 is inf"));
  EXPECT_TRUE(fails_with(create({1, 2}, {}, {1, 2}), "bias holds 2 elements"));
  EXPECT_TRUE(fails_with(create({1, 2}, {.weight_group = 48}), "weight_group is 48"));
  EXPECT_TRUE(fails_with(
      create({1, 2}, {.weight_type = WeightType::float32, .activation_group = 32}), "are floats"));
  EXPECT_TRUE(fails_with(create({1, 2}, {.activation = {1, 0}}), "clamps to [1, 0]"));
  EXPECT_TRUE(fails_with(Linear::create({0, 1}, Floats{}), "inputs is 0, outside [1, 16777216]"));
  EXPECT_TRUE(
      fails_with(Linear::create({1, std::size_t{1} << 40}, Floats{}), "outputs is 1099511627776"));
}

TEST(LinearErrors, BadQuantizedWeights) {
  const auto import = [](const QuantizedWeights& weights, WeightType type = WeightType::int4) {
    return Linear::from_quantized({1, 3}, weights, {}, {.weight_type = type});
  };
  EXPECT_TRUE(
      fails_with(import({Codes{1, 8, 1}, Floats{1}}), "codes element 1 is 8, outside [-8, 7]"));
  EXPECT_TRUE(fails_with(import({Codes(3), Floats{1, NAN, 1}}), "scales element 1 is nan"));
  EXPECT_TRUE(fails_with(import({Codes(3), Floats{1, 1}}), "scales holds 2 elements"));
  EXPECT_TRUE(fails_with(import({Codes(3), Floats{1}, Points{128}}, WeightType::int8),
                         "zero_points element 0 is 128"));
  EXPECT_TRUE(fails_with(import({Codes(3), Floats{1}}, WeightType::float16), "int8 or int4"));
}

TEST(LinearErrors, BadBuffers) {
  const auto layer = must(Linear::create({2, 2}, Floats(4)));
  Floats in(4);
  Floats out(4);
  std::vector<std::byte> scratch(layer.scratch_size(2) - 1);
  EXPECT_TRUE(fails_with(layer.run(in, 3, out), "the input is too short"));
  EXPECT_TRUE(fails_with(layer.run(in, 2, out, {.in_stride = 3}), "the input is too short"));
  EXPECT_TRUE(fails_with(layer.run(in, 2, out, {.out_stride = 3}), "the output is too short"));
  EXPECT_TRUE(fails_with(layer.run(in, 2, out, {.in_stride = 1}), "stride of 1"));
  EXPECT_TRUE(fails_with(layer.run(in, ~std::size_t{0}, out), "too large"));
  EXPECT_TRUE(fails_with(layer.run(in, 2, in), "overlaps the input"));
  EXPECT_TRUE(
      fails_with(layer.run(in, 2, out, {.scratch = scratch}), "the scratch memory is too short"));
}

}  // namespace
}  // namespace quantjit::test
