#include <quantjit/interaction.h>

#include "support.h"

namespace quantjit::test {
namespace {

TEST(GpuInteraction, EqualsTheReference) {
  for_each_gpu_seed(6, [](Random& random) {
    const DotInteractionShape shape{
        random.between(2, random.pick<std::size_t>({32, 100})),
        random.one_in(2) ? 32 * random.between(1, 4) : random.between(1, 150)};
    const auto first_feature = random.any<FirstFeature>();
    const std::size_t batch = random.between(1, 5);
    const std::vector<float> first = random.gaussians(random.one_in(2) ? batch * shape.dim : 0);
    const auto gap = random.pick<std::size_t>({0, 3});
    const std::size_t in_stride = (shape.features - (first.empty() ? 0 : 1)) * shape.dim + gap;
    const std::vector<float> in = draw_values(random, batch * in_stride - gap, random.one_in(2));
    const auto results = [&](Device device) {
      const DotInteraction plan =
          must(DotInteraction::create(shape, {first_feature, Isa::reference, device}));
      HostFloats out(batch * (plan.outputs() + gap) - gap, FloatType::float32);
      cuda::Staging staged(device);
      must(plan.run(staged(in), batch, staged(out.floats()),
                    {in_stride, plan.outputs() + gap, nullptr, staged(first)}));
      staged.finish();
      return out;
    };
    EXPECT_TRUE(same_bits(results(kGpu).view(), results({}).view()));
  });
}

}  // namespace
}  // namespace quantjit::test
