#include <quantjit/linear_chain.h>

#include "support/fuzz.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

QUANTJIT_PER_ISA(LinearChains, tested_isas());

Linear random_layer(Random& random, LinearShape shape, Isa isa, bool gives_float32) {
  const LinearOptions options{.weight_type = random.any<WeightType>(),
                              .activation = random.activation(),
                              .output = gives_float32 ? OutputFormat() : random.output_format(),
                              .isa = isa};
  return must(Linear::create(shape, random.gaussians(shape.inputs * shape.outputs),
                             random.gaussians(shape.outputs), options));
}

LinearChain random_chain(Random& random, Isa isa) {
  const auto cross_every = random.pick<std::size_t>({0, 0, 1, 2});
  const std::size_t count = random.between(1, 4) * std::max<std::size_t>(cross_every, 1);
  const std::size_t inputs = random.between(1, 40);
  std::vector<Linear> layers;
  for (std::size_t i = 1; i <= count; ++i) {
    const bool crosses = cross_every != 0 && i % cross_every == 0;
    const LinearShape shape{layers.empty() ? inputs : layers.back().shape().outputs,
                            crosses ? inputs : random.between(1, 40)};
    layers.push_back(random_layer(random, shape, isa, crosses));
  }
  return must(LinearChain::create(layers, {cross_every}));
}

/// The results, in a vector of floats whatever their type.
std::vector<float> in_turn(const LinearChain& chain, const std::vector<float>& in,
                           std::size_t rows) {
  std::vector<float> values = in;
  std::vector<float> group_input = in;
  FloatType type = FloatType::float32;
  std::size_t done = 0;
  for (const Linear& layer : chain.layers()) {
    const bool crosses = ++done == chain.options().cross_every;
    std::vector<float> out(rows * layer.shape().outputs);
    must(layer.run({values.data(), values.size(), type}, rows,
                   {out.data(), out.size(), layer.options().output.type},
                   {.cross = crosses ? std::optional(CrossTerms{in, group_input}) : std::nullopt}));
    values = out;
    type = layer.options().output.type;
    if (crosses) std::tie(group_input, done) = std::pair(out, 0);
  }
  return values;
}

TEST_P(LinearChains, GiveTheBitsOfTheirLayersInTurn) {
  for_each_seed(40, [&](Random& random) {
    const LinearChain chain = random_chain(random, GetParam());
    const std::size_t rows = random.between(0, random.pick<std::size_t>({3, 40, 40, 450}));
    const std::vector<float> in = random.gaussians(rows * chain.shape().inputs);
    const FloatType type = chain.layers().back().options().output.type;
    const std::size_t count = rows * chain.shape().outputs;
    const GuardedBuffer out(count * size_of(type), random.edge());
    const GuardedBuffer scratch(chain.scratch_size(rows), random.edge());
    BackwardsExecutor executor;
    must(chain.run(
        in, rows, out.floats(type),
        {.executor = random.one_in(2) ? &executor : nullptr, .scratch = scratch.as<std::byte>()}));
    const std::vector<float> expected = in_turn(chain, in, rows);
    EXPECT_TRUE(same_bits(out.floats(type), {expected.data(), count, type}));
  });
}

TEST(ChainErrors, NameTheirCause) {
  const std::vector<float> ones(6, 1);
  const Linear up = must(Linear::create({2, 3}, ones));
  const Linear down = must(Linear::create({3, 2}, ones));
  EXPECT_TRUE(fails_with(LinearChain::create({}), "at least one"));
  EXPECT_TRUE(fails_with(LinearChain::create(std::array{up, up}), "layer 1 takes 2 values"));
  EXPECT_TRUE(
      fails_with(LinearChain::create(std::array{up, down}, {1}), "layer 0 is a cross layer"));
  EXPECT_TRUE(fails_with(LinearChain::create(std::array{up, down}, {3}), "has 2 layers"));
  const LinearChain chain = must(LinearChain::create(std::array{up, down}, {2}));
  std::vector<float> out(4);
  std::array<std::byte, 8> little{};
  EXPECT_TRUE(fails_with(chain.run(ones, 3, out), "the output"));
  EXPECT_TRUE(fails_with(chain.run(ones, 2, out, {.in_stride = 3}), "back to back"));
  EXPECT_TRUE(fails_with(chain.run(ones, 2, out, {.scratch = little}), "scratch"));
  EXPECT_TRUE(
      fails_with(chain.run(ones, 2, out, {.cross = CrossTerms{ones, ones}}), "no cross terms"));
  EXPECT_EQ(chain.scratch_size(1'000'000), chain.scratch_size(1000));
}

}  // namespace
}  // namespace quantjit::test
