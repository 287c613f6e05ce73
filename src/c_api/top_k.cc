#include "c_api/bridge.h"

using namespace quantjit;
using namespace quantjit::c_api;

namespace {

TopKRunOptions search_options(const qj_search& search, RunOptions& run) {
  return {.allow = {static_cast<const std::uint8_t*>(search.allow), search.allow_size},
          .allow_format = MaskFormat{search.allow_format},
          .exclude = to_cpp(search.exclude),
          .exclude_offsets = to_cpp(search.exclude_offsets),
          .executor = run.threads.get(),
          .allow_keys = search.allow_keys == nullptr ? std::nullopt
                                                     : std::optional(to_cpp(*search.allow_keys)),
          .allows_keys_per_query = search.allows_keys_per_query != 0,
          .scratch = run.scratch_span(),
          .stream = run.cuda_stream(),
          .status = run.device_status()};
}

}  // namespace

qj_status qj_top_k_create(const qj_table* table, const qj_top_k_options* options, qj_top_k** plan,
                          qj_error* error) {
  return create(plan, error, [&] { return TopK::create(value_of(table), to_cpp(read(options))); });
}

qj_status qj_top_k_run(const qj_top_k* plan, const qj_search* search, float* scores, int64_t* rows,
                       size_t size, const qj_run_options* options, qj_error* error) {
  return call(error, [&] {
    const qj_search given = read(&deref(search, "search"));
    RunOptions run(options);
    return value_of(plan).run(to_cpp(given.queries), given.batch, given.k, {scores, size},
                              {rows, size}, search_options(given, run));
  });
}

qj_status qj_top_k_scratch_size(const qj_top_k* plan, const qj_search* search,
                                const qj_run_options* options, size_t* size, qj_error* error) {
  return call(error, [&] {
    const qj_search given = read(&deref(search, "search"));
    RunOptions run(options);
    deref(size, "size") =
        value_of(plan).scratch_size(given.batch, given.k, search_options(given, run));
  });
}

int32_t qj_top_k_isa(const qj_top_k* plan) { return plan != nullptr ? to_c(plan->value.isa()) : 0; }
void qj_top_k_free(qj_top_k* plan) { delete plan; }
