// What may follow a linear layer's product: the terms of a cross layer, and another activation.
#include "linear/stored.h"
#include "support/fuzz.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

QUANTJIT_PER_ISA(LinearEpilogues, tested_base_isas());

TEST_P(LinearEpilogues, CrossRoundsTheProductAndThenTheSum) {
  BackwardsExecutor executor;
  for_each_seed(30, [&](Random& random) {
    const bool is_large = random.one_in(8);
    const LinearShape shape{is_large ? 160 : random.between(1, 20), random.between(1, 70)};
    const std::size_t rows = is_large ? 400 : random.between(1, 9);
    const auto layer =
        must(Linear::create(shape, random.gaussians(shape.inputs * shape.outputs), {},
                            {.weight_type = random.any<WeightType>(), .isa = GetParam()}));
    const std::vector<float> in = random.gaussians(rows * shape.inputs);
    std::vector<float> expected(rows * shape.outputs);
    const GuardedBuffer x0 = guarded_copy(random.gaussians(expected.size()), Edge::back);
    const GuardedBuffer x = guarded_copy(random.gaussians(expected.size()), Edge::back);
    const CrossTerms terms{x0.as<const float>(), x.as<const float>()};
    must(layer.run(in, rows, expected));
    for (std::size_t i = 0; i < expected.size(); ++i)
      expected[i] = terms.x0[i] * expected[i] + terms.x[i];
    const GuardedBuffer out(expected.size() * sizeof(float), Edge::back);
    const auto run = [&] {
      must(layer.run(in, rows, out.as<float>(),
                     {.executor = random.one_in(2) ? &executor : nullptr, .cross = terms}));
    };
    EXPECT_EQ(x0.is_first_touched_by_generated_code(run), GetParam() != Isa::reference);
    EXPECT_TRUE(same_bits(out.as<float>(), expected));
  });
}

TEST_P(LinearEpilogues, AnotherActivationLeavesTheFirstPlanAlone) {
  for (const WeightType type : {WeightType::int8, WeightType::float32}) {
    const auto layer = must(Linear::create({1, 40}, Random(1).gaussians(40), {},
                                           {.weight_type = type, .isa = GetParam()}));
    std::vector<float> plain(40);
    std::vector<float> clamped(40);
    must(with_activation(layer, Activation::relu()).run(std::array{1.0F}, 1, clamped));
    must(layer.run(std::array{1.0F}, 1, plain));
    EXPECT_LT(std::ranges::min(plain), 0);
    for (float& value : plain) value = std::max(value, 0.0F);
    EXPECT_EQ(clamped, plain);
  }
}

TEST(CrossTerms, AreChecked) {
  std::vector<float> values(4, 1);
  std::vector<float> out(2);
  const auto layer = must(Linear::create({2, 2}, values));
  EXPECT_TRUE(fails_with(layer.run(values, 1, out, {.cross = CrossTerms{values, {}}}),
                         "term x is too short"));
  EXPECT_TRUE(fails_with(layer.run(values, 1, out, {.cross = CrossTerms{out, values}}),
                         "overlaps the cross term x0"));
  std::vector<Float16> halves(2);
  const auto narrow = must(Linear::create({2, 2}, values, {}, {.output = {FloatType::float16}}));
  EXPECT_TRUE(fails_with(narrow.run(values, 1, halves, {.cross = CrossTerms{values, values}}),
                         "must be float32"));
}

}  // namespace
}  // namespace quantjit::test
