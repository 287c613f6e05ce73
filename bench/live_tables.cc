// Live tables and raw ids, each against plain lookups in a fixed table on the same pages.
#include <quantjit/live_table.h>

#include "base/error.h"
#include "support/beside_writer.h"
#include "support/data.h"
#include "support/lookup_case.h"

namespace quantjit::bench {
namespace {

EmbeddingTable fixed_table(std::size_t rows, std::size_t dim) {
  return shared_table({.rows = rows, .dim = dim}, has_huge_pages() ? Pages::huge : Pages::small);
}

/// The ids and the output of a pattern's calls. `draw` gives the same rows both ways.
struct Requests {
  Requests(const Pattern& of, std::size_t dim)
      : pattern(of),
        calls(std::max<std::size_t>(1, 5120 / (of.bags * of.lookups))),
        rows(calls * of.bags * of.lookups),
        raw_ids(rows.size()),
        lengths(of.bags, static_cast<std::int64_t>(of.lookups)),
        out(of.bags * dim) {}

  void draw() {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const std::uint64_t id = random_bits();
      raw_ids[i] = static_cast<std::int64_t>(id);
      rows[i] = static_cast<std::int64_t>(id % pattern.rows);
    }
  }

  void run(const EmbeddingBag& bag) {
    const std::span ids =
        bag.options().ids == IdMapping::modulo ? std::span(raw_ids) : std::span(rows);
    const std::size_t count = ids.size() / calls;
    for (std::size_t call = 0; call < calls; ++call)
      must(bag.run({ids.subspan(call * count, count), lengths}, out.values));
  }

  Pattern pattern;
  std::size_t calls;
  std::vector<std::int64_t> rows;
  std::vector<std::int64_t> raw_ids;
  std::vector<std::int64_t> lengths;
  AlignedFloats out;
};

EmbeddingBag plan_for(const EmbeddingTable& table, IdMapping ids = IdMapping::rows) {
  return must(EmbeddingBag::create(table, {.offsets = OffsetFormat::lengths, .ids = ids}));
}

void compare_plans(benchmark::State& state, const Pattern& pattern, const EmbeddingBag& ours,
                   const EmbeddingBag& plain) {
  Requests requests(pattern, ours.table().spec().dim);
  requests.draw();
  requests.run(plain);
  const std::vector<float> expected(requests.out.values.begin(), requests.out.values.end());
  check_result([&] { requests.run(ours); }, requests.out.values, expected, 0);
  const double time = compare(
      state, [&] { requests.run(ours); }, {{"plain", [&] { requests.run(plain); }}},
      [&] { requests.draw(); }, Warmth::settled);
  state.counters["ns per row"] = time / static_cast<double>(requests.rows.size());
}

// Both plans read the same memory, since two tables can differ by a tenth through their pages
// alone.
EmbeddingTable seen_as_fixed(const LiveTable& live) {
  return must(EmbeddingTable::from_packed(live.table().packed(), live.table().spec()));
}

void serve_under_a_writer(benchmark::State& state, std::size_t rows_per_update) {
  const LiveTable live = must(LiveTable::create(fixed_table(kRanking.rows, 64)));
  const std::array bags = {plan_for(seen_as_fixed(live)), plan_for(live)};
  Requests requests(kRanking, 64);
  const std::vector<float> weights(rows_per_update * 64, 0.5F);
  std::vector<std::int64_t> ids(rows_per_update);
  std::mt19937_64 random(rows_per_update);
  const auto write = [&] {
    for (std::int64_t& id : ids) id = static_cast<std::int64_t>(random());
    must(live.update(ids, weights, {.id_mapping = IdMapping::modulo}));
  };
  compare_beside_writer(
      state,
      {[&] { requests.run(bags[0]); }, [&] { requests.run(bags[1]); }, [&] { requests.draw(); }},
      write, rows_per_update);
}

void update_rows(benchmark::State& state, std::size_t count) {
  const LiveTable live = must(LiveTable::create(fixed_table(kRanking.rows, 64)));
  const std::vector<float> weights = gaussians(count * 64);
  std::vector<std::int64_t> ids(count);
  const auto draw = [&] {
    for (std::int64_t& id : ids) id = static_cast<std::int64_t>(random_below(kRanking.rows));
  };
  state.counters["M rows/s"] = 1e3 * static_cast<double>(count) /
                               compare(
                                   state, [&] { must(live.update(ids, weights)); }, {}, draw);
}

}  // namespace

void register_cases() {
  for (const std::size_t dim : kSuiteDims) {
    for (const Pattern& pattern : kSuitePatterns) {
      if (pattern.skewed) continue;
      const std::string name = concat(pattern.name, " ", dim);
      add_case("live/" + name, [=](benchmark::State& state) {
        const LiveTable live = must(LiveTable::create(fixed_table(pattern.rows, dim)));
        compare_plans(state, pattern, plan_for(live), plan_for(seen_as_fixed(live)));
      });
      add_case("modulo/" + name, [=](benchmark::State& state) {
        const EmbeddingTable table = fixed_table(pattern.rows, dim);
        compare_plans(state, pattern, plan_for(table, IdMapping::modulo), plan_for(table));
      });
    }
  }
  for (const std::size_t count : {10U, 100U, 1000U, 10'000U})
    add_case(concat("writer/updates of ", count),
             [=](benchmark::State& state) { serve_under_a_writer(state, count); });
  for (const std::size_t count : {100U, 1000U, 10'000U, 1'000'000U})
    add_case(concat("update/updates of ", count),
             [=](benchmark::State& state) { update_rows(state, count); });
}

}  // namespace quantjit::bench
