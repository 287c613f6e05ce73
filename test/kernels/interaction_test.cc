// The dot interaction: every kernel against the reference, and the reference against float64.
#include <quantjit/interaction.h>

#include "support/fuzz.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

QUANTJIT_PER_ISA(Interaction, tested_base_isas());
QUANTJIT_PER_ISA(InteractionKernels, generated_only(tested_base_isas()));

struct InteractionCase {
  InteractionCase(Random& random, DotInteractionShape given, std::size_t samples)
      : shape(given),
        batch(samples),
        first_feature(random.any<FirstFeature>()),
        first(random.gaussians(random.one_in(2) ? batch * shape.dim : 0)),
        in_gap(random.pick<std::size_t>({0, 3})),
        out_gap(random.pick<std::size_t>({0, 5})),
        width((shape.features - (first.empty() ? 0 : 1)) * shape.dim),
        in(random.gaussians(batch * (width + in_gap) - in_gap)) {}

  GuardedBuffer run(Isa isa, Edge edge, Executor* executor = nullptr) const {
    const auto plan = must(DotInteraction::create(shape, {first_feature, isa}));
    EXPECT_EQ(plan.isa(), isa);
    const std::size_t stride = plan.outputs() + out_gap;
    GuardedBuffer out((batch * stride - out_gap) * sizeof(float), edge);
    must(plan.run(guarded_copy(in, edge).as<const float>(), batch, out.as<float>(),
                  {width + in_gap, stride, executor, guarded_copy(first, edge).as<const float>()}));
    return out;
  }

  void expect_equals_reference(Isa isa, Edge edge, Executor* executor = nullptr) const {
    EXPECT_TRUE(same_bits(run(isa, edge, executor).floats(FloatType::float32),
                          run(Isa::reference, edge).floats(FloatType::float32)))
        << shape.features << " features of " << shape.dim;
  }

  DotInteractionShape shape;
  std::size_t batch;
  FirstFeature first_feature;
  std::vector<float> first;
  std::size_t in_gap;
  std::size_t out_gap;
  std::size_t width;
  std::vector<float> in;
};

TEST_P(InteractionKernels, EqualTheReferenceForEveryTail) {
  Random random(1);
  for (std::size_t features = 2; features <= 50; ++features) {
    InteractionCase request(random, {features, 1 + features % 9}, 2);
    request.in[random.between(0, request.in.size() - 1)] = random.awkward_float();
    request.expect_equals_reference(GetParam(), random.edge());
  }
}

TEST_P(InteractionKernels, EqualTheReferenceForSamplesInSeveralPieces) {
  Random random(2);
  for (const DotInteractionShape shape :
       {DotInteractionShape{27, 128}, {3, 5001}, {27, 600}, {130, 99}})
    InteractionCase(random, shape, 1).expect_equals_reference(GetParam(), random.edge());
  BackwardsExecutor executor;
  InteractionCase(random, {27, 64}, 100).expect_equals_reference(GetParam(), Edge::back, &executor);
  EXPECT_GT(executor.tasks, 1U);
}

TEST_P(InteractionKernels, AreGeneratedCode) {
  const auto plan = must(DotInteraction::create({5, 8}, {.isa = GetParam()}));
  const GuardedBuffer in = guarded_copy(Random(1).gaussians(40), Edge::back);
  std::vector<float> out(10);
  EXPECT_TRUE(
      in.is_first_touched_by_generated_code([&] { must(plan.run(in.as<const float>(), 1, out)); }));
}

TEST_P(Interaction, IsCloseToFloat64) {
  constexpr std::size_t kFeatures = 11;
  constexpr std::size_t kDim = 70;
  const std::vector<float> in = Random(3).gaussians(kFeatures * kDim);
  std::vector<double> exact(in.begin(), in.begin() + kDim);
  for (std::size_t i = 0; i < kFeatures; ++i) {
    for (std::size_t j = i + 1; j < kFeatures; ++j) {
      exact.push_back(0);
      for (std::size_t k = 0; k < kDim; ++k)
        exact.back() += double{in[i * kDim + k]} * in[j * kDim + k];
    }
  }
  std::vector<float> out(exact.size());
  must(must(DotInteraction::create({kFeatures, kDim}, {FirstFeature::prepend, GetParam()}))
           .run(in, 1, out));
  EXPECT_LT(relative_error(out, exact), 1e-6);
}

TEST(InteractionErrors, NameTheirCause) {
  EXPECT_TRUE(fails_with(DotInteraction::create({1, 4}), "features is 1"));
  EXPECT_TRUE(fails_with(DotInteraction::create({2, 0}), "dim is 0"));
  const auto plan = must(DotInteraction::create({3, 2}));
  std::vector<float> in(12);
  std::vector<float> out(6);
  EXPECT_TRUE(fails_with(plan.run(in, 3, out), "the input is too short"));
  EXPECT_TRUE(fails_with(plan.run(in, 2, out, {.out_stride = 4}), "the output is too short"));
  EXPECT_TRUE(fails_with(plan.run(in, 2, in), "overlaps the input"));
  EXPECT_TRUE(fails_with(plan.run(in, 2, out, {.first = std::span(in).first(3)}),
                         "the first feature is too short"));
  must(plan.run({}, 0, {}));
}

}  // namespace
}  // namespace quantjit::test
