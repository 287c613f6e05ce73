// How long it takes to generate code, map it and seal it.
#include <quantjit/embedding.h>

#include "embedding/kernel/lookahead.h"
#include "embedding/kernel/lookup_kernel.h"
#include "support/compare.h"

namespace quantjit::bench {
namespace {

/// Each call gives a stride that no cached kernel has.
TableSpec unseen_spec(std::size_t dim) {
  static std::size_t padding = 8;
  return {.rows = 1, .dim = dim, .row_stride = dim + ++padding};
}

void time_generation(benchmark::State& state, const std::function<void()>& generate) {
  state.counters["us"] = compare(state, generate, {}) / 1000;
}

}  // namespace

void register_cases() {
  for (const std::size_t dim : {32U, 256U, 16'384U}) {
    add_case("generation/embedding kernel " + std::to_string(dim), [dim](benchmark::State& state) {
      time_generation(state, [dim, isa = must(default_isa()).isa] {
        const ref::RowGeometry row = ref::geometry_of(unseen_spec(dim));
        engine_for(backend_of(isa),
                   LookupSpec{.rules = {row},
                              .index_type = IndexType::int32,
                              .lookahead = choose_lookahead(row, Residence::memory, 0)});
      });
    });
    add_case("generation/embedding plan " + std::to_string(dim), [dim](benchmark::State& state) {
      const std::vector<std::uint8_t> row(dim + 8);
      time_generation(state, [&] {
        must(EmbeddingBag::create(must(EmbeddingTable::from_packed(row, unseen_spec(dim)))));
      });
    });
  }
}

}  // namespace quantjit::bench
