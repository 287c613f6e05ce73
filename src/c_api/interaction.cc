#include "c_api/bridge.h"

using namespace quantjit;
using namespace quantjit::c_api;

qj_status qj_dot_interaction_create(const qj_dot_interaction_options* options,
                                    qj_dot_interaction** plan, qj_error* error) {
  return create(plan, error, [&] {
    const qj_dot_interaction_options given = read(&deref(options, "options"));
    return DotInteraction::create(shape_of(given), to_cpp(given));
  });
}

qj_status qj_dot_interaction_run(const qj_dot_interaction* plan, const float* in, size_t in_size,
                                 size_t batch, float* out, size_t out_size,
                                 const qj_run_options* options, qj_error* error) {
  return call(error, [&] {
    RunOptions run(options);
    return value_of(plan).run({in, in_size}, batch, {out, out_size},
                              {run.in_stride,
                               run.out_stride,
                               run.threads.get(),
                               {run.first, run.first_size},
                               run.cuda_stream()});
  });
}

size_t qj_dot_interaction_outputs(const qj_dot_interaction* plan) {
  return plan != nullptr ? plan->value.outputs() : 0;
}
int32_t qj_dot_interaction_isa(const qj_dot_interaction* plan) {
  return plan != nullptr ? to_c(plan->value.isa()) : 0;
}
void qj_dot_interaction_free(qj_dot_interaction* plan) { delete plan; }
