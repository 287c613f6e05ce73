#include "fuzz/harness.h"

namespace quantjit::test {

void run_script(Play& play) {
  const bool is_deep = play.flip();
  const qj_dot_interaction_options options{sizeof(options),
                                           play.size(2, is_deep ? 6 : 70),
                                           play.size(1, is_deep ? 1700 : 40),
                                           play.choice<FirstFeature>(),
                                           play.isa(),
                                           {}};
  Owned<qj_dot_interaction, qj_dot_interaction_free> plan;
  if (!play.ok(qj_dot_interaction_create(&options, &plan.handle, play.error()))) return;
  play.expect_isa(qj_dot_interaction_isa(plan.handle));

  const std::size_t batch = play.size(0, 3);
  const std::span<const float> first = play.floats(play.flip() ? batch * options.dim : 0);
  const std::size_t width = (options.features - (first.empty() ? 0 : 1)) * options.dim;
  const std::size_t outputs = qj_dot_interaction_outputs(plan.handle);
  qj_run_options run = play.run_options(0);
  run.in_stride = play.or_hostile(width + play.between(0, 5));
  run.out_stride = play.or_hostile(outputs + play.between(0, 5));
  run.first = first.data();
  run.first_size = first.size();
  const std::span<const float> in =
      play.floats(batch == 0 ? 0 : (batch - 1) * run.in_stride + width);
  const qj_floats out =
      play.output(batch == 0 ? 0 : (batch - 1) * run.out_stride + outputs, QJ_FLOAT32);
  if (play.ok(qj_dot_interaction_run(plan.handle, in.data(), in.size(), batch,
                                     static_cast<float*>(out.data), out.size, &run, play.error())))
    play.expect_same(out);
}

}  // namespace quantjit::test
