#include <quantjit/interaction.h>
#include <quantjit/linear.h>

#include "base/checks.h"
#include "selftest/battery.h"

namespace quantjit::tool {
namespace {

void interact(Trial& trial, const DotInteractionShape& shape, std::size_t batch) {
  const DotInteraction plan =
      trial.plan(DotInteraction::create(shape, {FirstFeature::prepend, trial.isa, trial.device}));
  std::vector<float> out(batch * plan.outputs());
  const std::vector<float> in = trial.inputs.floats(batch * shape.features * shape.dim);
  trial.finish(plan.run(trial.staged(in), batch, trial.staged(out), {.executor = trial.executor}));
  trial.digest.add(ConstFloatSpan(out));
}

void cross(Trial& trial) {
  constexpr std::size_t kSize = 37;
  constexpr std::size_t kRows = 7;
  const Linear layer = trial.plan(Linear::create({kSize, kSize}, trial.inputs.floats(kSize * kSize),
                                                 {}, trial.placed(LinearOptions())));
  const std::vector<float> x0 = trial.inputs.floats(kRows * kSize);
  const std::vector<float> x = trial.inputs.floats(kRows * kSize);
  std::vector<float> out(x.size());
  cuda::Staging& staged = trial.staged;
  trial.finish(layer.run(staged(x), kRows, staged(out),
                         {.executor = trial.executor,
                          .scratch = staged.scratch(layer.scratch_size(kRows)),
                          .cross = CrossTerms{staged(x0), staged(x)}}));
  trial.digest.add(ConstFloatSpan(out));
}

}  // namespace

void add_interaction_cases(std::vector<Case>& cases) {
  cases.push_back({"dot interaction", [](Trial& trial) { interact(trial, {27, 35}, 90); }});
  cases.push_back({"dot interaction deep", [](Trial& trial) { interact(trial, {5, 1601}, 2); }});
  cases.push_back({"cross layer", cross});
}

}  // namespace quantjit::tool
