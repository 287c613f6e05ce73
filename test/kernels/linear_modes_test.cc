// The int8 modes: chains of 16-bit sums at the edge of overflow, and the quantizers that leave
// headroom for them.
#include <cmath>
#include <numeric>

#include "base/options.h"
#include "gemm/int8/product.h"
#include "linear/stored.h"
#include "support/fuzz.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

using Floats = std::vector<float>;
using Codes = std::vector<std::int8_t>;

QUANTJIT_PER_ISA(Chains, tested_isas());
QUANTJIT_PER_ISA(Int8Modes, tested_isas());

constexpr std::array kModesWithHeadroom = {Int8Mode::balanced, Int8Mode::fast};

int top_code(Int8Mode mode) { return mode == Int8Mode::fast ? 127 : 255; }

ref::QuantizedMatrix matrix_of(const Linear& layer) {
  return std::get<ref::QuantizedMatrix>(stored_weights(layer).weights);
}

/// Checks the proof, and that the layer's kernel takes the chain where its instruction set has one.
void expect_chain(const Linear& layer, std::size_t length) {
  const ref::QuantizedMatrix weights = matrix_of(layer);
  EXPECT_EQ(jit::longest_safe_chain(weights), length);
  const Isa isa = layer.isa();
  if (isa != Isa::avx2 && isa != Isa::avx512 && isa != Isa::neon) return;
  const std::string_view name = jit::choose_int8_product(facts_of(isa), weights).name();
  if (length == 0) {
    EXPECT_EQ(name.find("chain"), std::string_view::npos);
  } else if (weights.bits == 4 && isa != Isa::neon) {
    EXPECT_EQ(name, "int4_chain");
  } else {
    EXPECT_TRUE(name.ends_with("chain" + std::to_string(length))) << name;
  }
}

/// Every scale is 1, so each result is an integer that fp32 holds.
struct IntegerLayer {
  Linear plan() const {
    LinearOptions chosen = options;
    chosen.isa = PerIsa::GetParam();
    return must(Linear::from_quantized({inputs, codes.size() / inputs},
                                       {codes, Floats{1}, std::array{zero_point}}, {}, chosen));
  }

  /// The rows take the top code everywhere, and just where the first output's weights have one
  /// sign.
  Floats worst_rows() const {
    const auto top = static_cast<float>(top_code(options.int8_mode));
    Floats rows;
    for (const int sign : {0, 1, -1, 0, 1, -1, 0}) {
      for (std::size_t k = 0; k < inputs; ++k)
        rows.push_back(k % 32 == 0 || sign * codes[k] >= 0 ? top : 0);
    }
    return rows;
  }

  void expect_exact_with_chain(std::size_t length) const {
    const Linear layer = plan();
    expect_chain(layer, length);
    const Floats in = worst_rows();
    const std::size_t outputs = layer.shape().outputs;
    Floats exact(in.size() / inputs * outputs);
    for (std::size_t i = 0; i < exact.size(); ++i) {
      for (std::size_t k = 0; k < inputs; ++k) {
        exact[i] += in[i / outputs * inputs + k] *
                    static_cast<float>(codes[i % outputs * inputs + k] - zero_point);
      }
    }
    Floats out(exact.size());
    must(layer.run(in, in.size() / inputs, out));
    EXPECT_EQ(out, exact);
  }

  std::size_t inputs;
  Codes codes;
  LinearOptions options;
  std::int32_t zero_point = 0;
};

/// Weights of one sign that fill every lane of such a chain to its limit.
Codes full_lanes(std::size_t inputs, std::size_t outputs, std::size_t length, int top, int sign) {
  const int limit = 32767 / top;
  const auto size = static_cast<int>(2 * length);
  Codes codes;
  for (std::size_t i = 0; i < inputs * outputs; ++i) {
    const bool takes_the_rest = i % inputs % (4 * length) < 4 && i % inputs % 2 == 0;
    codes.push_back(
        static_cast<std::int8_t>(sign * (limit / size + (takes_the_rest ? limit % size : 0))));
  }
  return codes;
}

TEST_P(Chains, AreExactWithEveryLaneFullAndAnyTail) {
  for (const Int8Mode mode : kModesWithHeadroom) {
    for (std::size_t inputs = 17; inputs <= 64; ++inputs) {
      for (std::size_t length = mode == Int8Mode::fast ? 2 : 1; length <= 4; length *= 2) {
        SCOPED_TRACE(testing::Message() << inputs << " inputs, chain " << length);
        const int sign = inputs / 2 % 2 == 0 ? 1 : -1;
        IntegerLayer{inputs,
                     full_lanes(inputs, 1 + inputs % 9 * 4, length, top_code(mode), sign),
                     {.int8_mode = mode}}
            .expect_exact_with_chain(length);
      }
    }
  }
}

TEST_P(Chains, ShortenForOneCodeTooManyAnywhere) {
  constexpr std::size_t kInputs = 32;
  for (const Int8Mode mode : kModesWithHeadroom) {
    for (std::size_t length = mode == Int8Mode::fast ? 2 : 1; length <= 4; length *= 2) {
      for (std::size_t k = 0; k < kInputs; ++k) {
        SCOPED_TRACE(testing::Message() << "weight " << k << ", chain " << length);
        const int sign = k % 3 == 0 ? -1 : 1;
        Codes codes = full_lanes(kInputs, 3, length, top_code(mode), sign);
        std::int8_t& code = codes[k % 3 * kInputs + k];
        code = static_cast<std::int8_t>(code + sign);
        IntegerLayer{kInputs, codes, {.int8_mode = mode}}.expect_exact_with_chain(length / 2);
      }
    }
  }
}

TEST_P(Chains, TakeTheLowestCode) {
  const Codes lowest(40, -128);
  IntegerLayer{40, lowest, {.int8_mode = Int8Mode::fast}}.expect_exact_with_chain(1);
  IntegerLayer{40, lowest, {.int8_mode = Int8Mode::balanced}}.expect_exact_with_chain(0);
  // Both signs share each lane, and each is within its limit.
  Codes mixed(40);
  for (std::size_t k = 0; k < mixed.size(); k += 16) {
    mixed[k] = mixed[k + 6] = -128;
    mixed[k + 5] = mixed[k + 3] = 127;
  }
  for (const Int8Mode mode : enumerators<Int8Mode>())
    IntegerLayer{40, mixed, {.int8_mode = mode}}.expect_exact_with_chain(4);
}

TEST_P(Chains, AreExactWithGroupsAndZeroPoints) {
  for (const Int8Mode mode : kModesWithHeadroom) {
    for (const auto& [weight_group, activation_group] : {std::pair{32U, 0U}, {0, 32}, {64, 32}}) {
      for (const int sign : {1, -1}) {
        const LinearOptions options{
            .weight_group = weight_group, .activation_group = activation_group, .int8_mode = mode};
        IntegerLayer{150, full_lanes(150, 27, 4, top_code(mode), sign), options,
                     sign > 0 ? -128 : 127}
            .expect_exact_with_chain(4);
      }
    }
  }
}

TEST_P(Chains, TakeAny4BitCodes) {
  for (std::size_t inputs = 17; inputs <= 80; ++inputs) {
    const bool is_low = inputs % 3 != 0;
    IntegerLayer{inputs,
                 Codes(inputs * (1 + inputs % 5 * 8), is_low ? -8 : 7),
                 {.weight_type = WeightType::int4},
                 is_low ? 7 : 0}
        .expect_exact_with_chain(4);
  }
}

// The zero point, 63.5, rounds up, and so does the largest value's distance from it.
TEST_P(Int8Modes, FastNeverMakesAnEighthBit) {
  const IntegerLayer layer{16, full_lanes(16, 1, 4, 127, 1), {.int8_mode = Int8Mode::fast}};
  Floats in(16, 63.5F);
  in.back() = -63.5F;
  Floats out(1);
  must(layer.plan().run(in, 1, out));
  EXPECT_EQ(out[0], 63 * (2 * 258 - 32) - 64 * 32);
}

TEST_P(Int8Modes, AlwaysQuantizeToTheirChain) {
  for_each_seed(60, [&](Random& random) {
    const LinearShape shape{random.between(1, 200), random.between(1, 5)};
    Floats weights = random.gaussians(shape.inputs * shape.outputs);
    const float size = random.pick({1.0F, 1.0F, 0.0F, 1e-44F, 1e-40F, 5e37F});
    const std::size_t style = random.between(0, 4);
    for (float& weight : weights) {
      const std::array styles = {weight, 1.0F, -std::abs(weight), std::copysign(1.0F, weight),
                                 1 + weight / 1000};
      weight = size * styles[style];
    }
    const LinearOptions options{.weight_group = random.pick<std::size_t>({0, 0, 32, 128}),
                                .weight_range = random.any<WeightRange>(),
                                .isa = GetParam(),
                                .int8_mode = random.pick({Int8Mode::balanced, Int8Mode::fast})};
    LinearOptions chosen = options;
    if (options.weight_group == 0) chosen.weight_scales = random.any<WeightScales>();
    const ref::QuantizedMatrix matrix = matrix_of(must(Linear::create(shape, weights, {}, chosen)));
    EXPECT_GE(jit::longest_safe_chain(matrix), options.int8_mode == Int8Mode::fast ? 4U : 2U);
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const std::size_t group = i / shape.inputs * matrix.grouping.weight_groups() +
                                i % shape.inputs / matrix.grouping.weight_span();
      const int zero_point = matrix.zero_points.empty() ? 0 : matrix.zero_points[group];
      EXPECT_NEAR(double{matrix.scales[group]} * (matrix.codes[i] - zero_point), weights[i],
                  0.25 * size + 2e-45);
    }
  });
}

double error_of(Int8Mode mode, const Floats& in, const Floats& weights, std::size_t inputs) {
  const LinearShape shape{inputs, weights.size() / inputs};
  const std::size_t rows = in.size() / inputs;
  Floats out(rows * shape.outputs);
  must(must(Linear::create(shape, weights, {}, {.isa = PerIsa::GetParam(), .int8_mode = mode}))
           .run(in, rows, out));
  std::vector<double> exact(out.size());
  for (std::size_t i = 0; i < exact.size(); ++i) {
    const float* row = &in[i / shape.outputs * inputs];
    exact[i] = std::inner_product(row, row + inputs, &weights[i % shape.outputs * inputs], 0.0);
  }
  return relative_error(out, exact);
}

TEST_P(Int8Modes, CostLittleAccuracy) {
  constexpr std::size_t kInputs = 512;
  Random random(1);
  const Floats weights = random.gaussians(kInputs * 96);
  const Floats in = random.gaussians(kInputs * 24);
  EXPECT_LT(error_of(Int8Mode::balanced, in, weights, kInputs), 0.016);
  EXPECT_LT(error_of(Int8Mode::fast, in, weights, kInputs), 0.018);
  // Constant inputs meet only the sum of the weights' errors. Plain rounding would leave 1%.
  for (const Int8Mode mode : kModesWithHeadroom)
    EXPECT_LT(error_of(mode, Floats(kInputs, 1), weights, kInputs), 0.001);
}

TEST(Int8ModeErrors, NameTheCause) {
  const auto create = [](const LinearOptions& options) {
    return Linear::create({1, 1}, Floats{1}, {}, options);
  };
  EXPECT_TRUE(fails_with(create({.weight_type = WeightType::float16, .int8_mode = Int8Mode::fast}),
                         "int8_mode is set, but the weights are floats"));
  EXPECT_TRUE(fails_with(create({.int8_mode = Int8Mode{3}}), "int8_mode"));
}

}  // namespace
}  // namespace quantjit::test
