// Every kernel against the reference, and the reference against exact arithmetic.
#include <cmath>
#include <cstring>

#include <quantjit/linear.h>

#include "support/fuzz.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

QUANTJIT_PER_ISA(LinearFuzz, tested_isas());
QUANTJIT_PER_ISA(LinearKernels, generated_only(tested_isas()));

std::size_t draw_group(Random& random) {
  return random.pick<std::size_t>({0, 0, 0, 32, 64, 128, 256});
}

struct LinearCase {
  LinearCase(Random& random, const LinearShape& layer_shape, std::size_t row_count, WeightType type)
      : shape(layer_shape),
        options{.weight_type = type,
                .weight_group = quantized() ? draw_group(random) : 0,
                .activation_group = quantized() ? draw_group(random) : 0,
                .activation = random.activation(),
                .input_scale_log2 = random.pick({0, 0, -60, 3, 60}),
                .output = random.output_format(),
                .int8_mode = quantized() ? random.any<Int8Mode>() : Int8Mode::accurate},
        rows(row_count),
        in_type(random.one_in(2) ? FloatType::float32 : random.any<FloatType>()),
        in_stride(shape.inputs + random.pick<std::size_t>({0, 0, 5})),
        out_stride(shape.outputs + random.pick<std::size_t>({0, 0, 3})),
        bias(random.gaussians(random.one_in(4) ? 0 : shape.outputs)) {
    if (quantized()) {
      draw_codes(random);
    } else {
      weights = random.gaussians(shape.inputs * shape.outputs);
    }
    draw_rows(random);
  }

  bool quantized() const {
    return options.weight_type == WeightType::int8 || options.weight_type == WeightType::int4;
  }
  std::size_t weight_span() const {
    return options.weight_group != 0 ? options.weight_group : shape.inputs;
  }
  std::size_t groups() const { return (shape.inputs - 1) / weight_span() + 1; }

  // Half the time every code and zero point is at an end of its range, where sums overflow first.
  // Each narrower range just fits a longer chain.
  void draw_codes(Random& random) {
    const std::size_t levels = options.weight_type == WeightType::int8
                                   ? random.pick<std::size_t>({256, 256, 256, 128, 64, 32})
                                   : 16;
    const std::size_t style = random.between(0, 3);
    const auto draw = [&](bool high) {
      const std::size_t extreme = (style == 0 ? high : random.one_in(2)) ? levels - 1 : 0;
      return static_cast<std::int8_t>((style < 2 ? extreme : random.between(0, levels - 1)) -
                                      levels / 2);
    };
    const bool high = random.one_in(2);
    for (std::size_t i = 0; i < shape.inputs * shape.outputs; ++i) codes.push_back(draw(high));
    scales = random.gaussians(shape.outputs * groups());
    zero_points.resize(random.one_in(2) ? scales.size() : 0);
    for (std::int32_t& point : zero_points) point = draw(!high);  // NOLINT(*-signed-char-misuse)
  }

  void draw_rows(Random& random) {
    in = random.gaussians(rows == 0 ? 0 : (rows - 1) * in_stride + shape.inputs);
    for (std::size_t row = 0; row < rows; ++row) {
      const std::span values = std::span(in).subspan(row * in_stride, shape.inputs);
      const float size = random.pick({1.0F, 1.0F, 1.0F, 0.0F, 1e-42F, 1e-19F, 1e17F, 7e37F});
      const std::size_t style = random.between(0, 5);
      for (float& value : values) {
        if (style == 0) value = 1;  // Every code is 255.
        if (style == 1) value = std::copysign(1.0F, value);
        if (style == 2) value = -std::abs(value);
        value *= size;
      }
      if (random.one_in(10)) values[random.between(0, values.size() - 1)] = random.awkward_float();
    }
  }

  GuardedBuffer run(Isa isa, Edge edge, Executor* executor = nullptr) const {
    LinearOptions chosen = options;
    chosen.isa = isa;
    const Linear layer =
        must(quantized() ? Linear::from_quantized(shape, {codes, scales, zero_points}, bias, chosen)
                         : Linear::create(shape, weights, bias, chosen));
    EXPECT_EQ(layer.isa(), isa);
    const FloatType type = options.output.type;
    GuardedBuffer out(rows == 0 ? 0 : ((rows - 1) * out_stride + shape.outputs) * size_of(type),
                      edge);
    const GuardedBuffer scratch(layer.scratch_size(rows), edge);
    must(layer.run(guarded_floats(in, in_type, edge).floats(in_type), rows, out.floats(type),
                   {in_stride, out_stride, executor, scratch.as<std::byte>()}));
    return out;
  }

  void expect_equals_reference(Isa isa, Edge edge, Executor* executor = nullptr) const {
    EXPECT_TRUE(same_bits(run(isa, edge, executor).floats(options.output.type),
                          run(Isa::reference, edge).floats(options.output.type)));
  }

  double weight(std::size_t output, std::size_t k) const {
    if (!quantized()) return weights[output * shape.inputs + k];
    const std::size_t group = output * groups() + k / weight_span();
    return double{scales[group]} *
           (codes[output * shape.inputs + k] - (zero_points.empty() ? 0 : zero_points[group]));
  }

  LinearShape shape;
  LinearOptions options;
  std::size_t rows;
  FloatType in_type;
  std::size_t in_stride;
  std::size_t out_stride;
  std::vector<float> bias;
  std::vector<float> in;
  std::vector<float> weights;
  std::vector<std::int8_t> codes;
  std::vector<float> scales;
  std::vector<std::int32_t> zero_points;
};

WeightType draw_type(Random& random) {
  return random.one_in(2) ? random.pick({WeightType::int8, WeightType::int4})
                          : random.any<WeightType>();
}

LinearCase draw_linear_case(Random& random) {
  const LinearShape shape{random.between(1, random.pick<std::size_t>({20, 130, 600})),
                          random.between(1, random.pick<std::size_t>({5, 40, 150}))};
  const std::size_t rows = random.between(0, 14);
  return {random, shape, rows, draw_type(random)};
}

TEST_P(LinearKernels, EqualsTheReference) {
  for_each_seed(600, [&](Random& random) {
    const LinearCase layer = draw_linear_case(random);
    layer.expect_equals_reference(GetParam(), random.edge());
  });
}

TEST_P(LinearKernels, HandlesEveryTail) {
  Random random(1);
  for (const WeightType type : enumerators<WeightType>()) {
    for (std::size_t size = 1; size <= 66; ++size) {
      SCOPED_TRACE(size);
      LinearCase(random, {size, 67 - size}, 1 + size % 7, type)
          .expect_equals_reference(GetParam(), Edge::back);
    }
  }
}

// AMX takes blocks of 32 rows by 32 columns, and 32 or 64 inputs at a time.
TEST_P(LinearKernels, HandlesEveryTailOfALargeTile) {
  for_each_size(67, [&](Random& random, std::size_t size) {
    const LinearShape shape{size + 64 * random.between(0, 2), 1 + size * 7 % 67};
    LinearCase(random, shape, 1 + size * 3 % 67, random.pick({WeightType::int8, WeightType::int4}))
        .expect_equals_reference(GetParam(), random.edge());
  });
}

TEST_P(LinearKernels, HandlesRowsLongerThanInt32CanSum) {
  for_each_seed(12, [&](Random& random) {
    const auto inputs = random.pick<std::size_t>({32'768, 32'769, 70'001});
    LinearCase(random, {inputs, 2}, 2, draw_type(random))
        .expect_equals_reference(GetParam(), Edge::back);
  });
}

/// It has more rows than one pass takes, and threads divide it by rows.
LinearCase draw_tall_case(Random& random) {
  const std::size_t rows = random.between(370, 420);
  return {random, {130, 90}, rows, draw_type(random)};
}

TEST_P(LinearKernels, HandlesManyRowsWithoutAnExecutor) {
  for_each_seed(5, [&](Random& random) {
    draw_tall_case(random).expect_equals_reference(GetParam(), Edge::front);
  });
}

TEST_P(LinearFuzz, GivesTheSameBitsWhenSplitByRows) {
  for_each_seed(5, [&](Random& random) {
    BackwardsExecutor executor;
    draw_tall_case(random).expect_equals_reference(GetParam(), Edge::back, &executor);
    EXPECT_GT(executor.tasks, 1U);
  });
}

// The reference has no panels of columns to divide.
TEST_P(LinearKernels, GivesTheSameBitsWhenSplitByColumns) {
  for_each_seed(5, [&](Random& random) {
    BackwardsExecutor executor;
    const std::size_t rows = random.between(1, 3);
    LinearCase(random, {700, 1050}, rows, draw_type(random))
        .expect_equals_reference(GetParam(), Edge::back, &executor);
    EXPECT_GT(executor.tasks, 1U);
  });
}

// Without headroom, layers of this size get Winograd's product, on the instruction sets that use
// it.
TEST_P(LinearKernels, WideLayersEqualTheReference) {
  for_each_seed(60, [&](Random& random) {
    const LinearShape shape{random.between(128, 400), random.between(48, 70)};
    const std::size_t rows = random.between(1, 9);
    LinearCase(random, shape, rows, WeightType::int8)
        .expect_equals_reference(GetParam(), random.edge());
  });
}

// Each group of 32 inputs holds integers that span exactly [-100, 155]. Its scale is then 1, so
// quantizing loses nothing, and the only error is the rounding of a few floats per segment.
TEST_P(LinearFuzz, IsExactWhereQuantizingIsLossless) {
  for_each_seed(100, [&](Random& random) {
    const LinearShape shape{32 * random.between(0, 20) + random.between(2, 32),
                            random.between(1, 20)};
    LinearCase layer(random, shape, 1,
                     random.pick({WeightType::int8, WeightType::int4, WeightType::float32}));
    layer.options.activation = {};
    layer.options.output = {};
    layer.options.input_scale_log2 = 0;
    layer.options.int8_mode = Int8Mode::accurate;
    layer.in_type = FloatType::float32;
    for (std::size_t k = 0; k < shape.inputs; ++k) {
      layer.in[k] = static_cast<float>(k % 32 < 2 ? k % 32 * 255 : random.between(0, 255)) - 100;
    }
    const std::vector<float> out =
        to_floats(layer.run(GetParam(), Edge::back).floats(FloatType::float32));
    for (std::size_t output = 0; output < shape.outputs; ++output) {
      double exact = layer.bias.empty() ? 0 : layer.bias[output];
      double magnitude = std::abs(exact);
      for (std::size_t k = 0; k < shape.inputs; ++k) {
        exact += layer.in[k] * layer.weight(output, k);
        magnitude += std::abs(layer.in[k] * layer.weight(output, k));
      }
      EXPECT_NEAR(out[output], exact, 4 * 0x1p-24 * magnitude);
    }
  });
}

}  // namespace
}  // namespace quantjit::test
