// Top-k search: every path against brute force, and the reference's score against float64.
#include <cmath>
#include <numeric>
#include <thread>

#include <quantjit/live_table.h>

#include "base/float_mode.h"
#include "support/isas.h"
#include "support/search_case.h"

namespace quantjit::test {
namespace {

QUANTJIT_PER_ISA(Search, tested_isas());
QUANTJIT_PER_ISA(SearchKernels, generated_only(tested_isas()));

/// Expects the results of brute force, and returns the share of all pairs that were scored exactly.
double share_scored(const SearchCase& search, Isa isa, Executor* executor = nullptr) {
  std::uint64_t scored = 0;
  EXPECT_TRUE(same_results(search.run(isa, executor, &scored), search.expected()))
      << search.spec.rows << " " << spelling(search.spec.format) << " rows of " << search.spec.dim
      << ", " << search.batch << " queries, k = " << search.k;
  return static_cast<double>(scored) / static_cast<double>(search.spec.rows * search.batch);
}

TEST_P(Search, EqualsBruteForce) {
  for_each_seed(60, [](Random& random) {
    share_scored(SearchCase::draw(random, 500'000), GetParam(),
                 random.one_in(2) ? &default_pool() : nullptr);
  });
}

TEST_P(SearchKernels, ScoreEveryTailOfEveryFormat) {
  Random random(1);
  for (const RowFormat format : enumerators<RowFormat>()) {
    for (std::size_t dim = format == RowFormat::int8_inline ? 32 : 1; dim < 50; dim += 3)
      share_scored({random, {19, dim, format, random.any<RowLayout>()}, 1, 19}, GetParam());
    share_scored({random, {19, 273, format}, 1, 19}, GetParam());
  }
}

TEST_P(SearchKernels, DiscardMostRowsOfEveryIntegerFormat) {
  Random random(2);
  for (const TableSpec& spec : {TableSpec{3000, 32},
                                {3000, 13, RowFormat::int8, RowLayout::tbe},
                                {3000, 36, RowFormat::int8_inline},
                                {3000, 21, RowFormat::int4},
                                {3000, 24, RowFormat::int2}})
    EXPECT_LT(share_scored({random, spec, 9, 1}, GetParam()), 0.2) << spelling(spec.format);
  EXPECT_LT(share_scored({random, {900, 261}, 5, 1}, GetParam()), 0.7);
}

TEST_P(SearchKernels, TakeEveryWidthOfPanelAndSeveralGroups) {
  Random random(3);
  for (const std::size_t batch : {5U, 11U, 16U, 23U, 40U, 64U, 263U})
    EXPECT_LT(share_scored({random, {1300, 4}, batch, 1}, GetParam()), 0.5);
}

TEST_P(SearchKernels, AreExactOnTablesThatStrainTheBound) {
  Random random(4);
  for (const Strain strain : kStrains) {
    SCOPED_TRACE(static_cast<int>(strain));
    share_scored({random, {4000, 16}, 5, 3, strain}, GetParam());
  }
}

TEST_P(SearchKernels, StillDiscardRowsThatAreFarFromZeroOrRise) {
  Random random(9);
  EXPECT_LT(share_scored({random, {6000, 16}, 5, 3, Strain::far_from_zero}, GetParam()), 0.3);
  EXPECT_LT(share_scored({random, {40'000, 4}, 5, 3, Strain::rising}, GetParam()), 0.3);
}

TEST_P(SearchKernels, ScoreOnlyAllowedRows) {
  Random random(5);
  for (const bool per_query : {false, true}) {
    SearchCase search(random, {5000, 8, RowFormat::float16}, 3, 2);
    search.draw_masks(random, per_query, 0.05, 20);
    EXPECT_LT(share_scored(search, GetParam()), 0.1);
  }
}

TEST_P(SearchKernels, AreGeneratedCode) {
  const std::vector<float> queries(std::size_t{20} * 8, 1);
  const GuardedBuffer rows = guarded_copy(std::vector<std::uint8_t>(16), Edge::back);
  const TopK plan = must(TopK::create(
      must(EmbeddingTable::from_packed(rows.as<const std::uint8_t>(), {1, 8})), {GetParam()}));
  std::vector<float> scores(20);
  std::vector<std::int64_t> found(20);
  for (const std::size_t batch : {1U, 20U}) {
    EXPECT_TRUE(rows.is_first_touched_by_generated_code(
        [&] { must(plan.run(queries, batch, 1, scores, found)); }));
  }
}

TEST_P(SearchKernels, AreExactUnderFlushToZero) {
  Random random(6);
  SearchCase search(random, {2000, 12}, 6, 2, Strain::many_decades);
  for (std::size_t i = 0; i < search.queries.size(); i += 3) search.queries[i] *= 0x1p-130F;
  const std::uint64_t mode = float_mode();
  set_float_mode(mode | kFlushToZero);
  share_scored(search, GetParam());
  set_float_mode(mode);
}

TEST_P(Search, OrdersEqualScoresByRowAtAnyThreadCount) {
  Random random(7);
  SearchCase search(random, {4000, 4}, 5, 1500);
  for (std::size_t i = std::size_t{5} * 12; i < search.packed.size(); ++i)
    search.packed[i] = search.packed[i - std::size_t{5} * 12];
  for (const std::size_t threads : {1U, 2U, 5U}) {
    must(set_num_threads(threads));
    share_scored(search, GetParam(), &default_pool());
  }
  must(set_num_threads(0));
}

TEST_P(Search, IsCloseToFloat64) {
  constexpr TableSpec kSpec{50, 70};
  Random random(8);
  const SearchCase search(random, kSpec, 1, kSpec.rows);
  std::vector<float> rows(kSpec.rows * kSpec.dim);
  must(must(EmbeddingTable::from_packed(search.packed, kSpec)).dequantize(rows));
  const SearchResults results = search.run(GetParam());
  std::vector<double> exact;
  for (const std::int64_t row : results.rows) {
    exact.push_back(std::inner_product(search.queries.begin(), search.queries.end(),
                                       rows.begin() + row * 70, 0.0, std::plus(),
                                       [](double a, double b) { return a * b; }));
  }
  EXPECT_LT(relative_error(results.scores, exact), 1e-6);
  EXPECT_TRUE(std::is_sorted(exact.rbegin(), exact.rend()));
}

// The writer flips rows between two versions, each with a sum of 40. A mix of one's codes with the
// other's scale, or of two halves, has another sum.
TEST_P(Search, SeesEachRowOfALiveTableWhollyOldOrNew) {
  constexpr TableSpec kSpec{1000, 80};
  const auto version = [&](std::size_t rows, bool is_second) {
    std::vector<float> weights(rows * kSpec.dim);
    for (std::size_t i = 0; i < weights.size(); ++i)
      weights[i] = is_second ? (i % 80 < 10 ? 4.0F : 0.0F) : (i % 80 < 40 ? 0.0F : 1.0F);
    return weights;
  };
  const LiveTable live =
      must(LiveTable::create(must(EmbeddingTable::quantize(version(kSpec.rows, false), kSpec))));
  const TopK plan = must(TopK::create(live, {GetParam()}));
  std::vector<std::int64_t> ids(kSpec.rows / 2);
  std::iota(ids.begin(), ids.end(), 100);
  std::atomic<bool> is_done = false;
  std::thread writer([&] {
    for (bool is_second = true; !is_done; is_second = !is_second)
      must(live.update(ids, version(ids.size(), is_second)));
  });
  const std::vector<float> queries(5 * kSpec.dim, 1);
  std::vector<float> scores(5 * kSpec.rows);
  std::vector<std::int64_t> rows(scores.size());
  for (int round = 0; round < 10; ++round) {
    EXPECT_TRUE(plan.run(queries, 5, kSpec.rows, scores, rows).ok());
    EXPECT_NEAR(std::ranges::min(scores), 40, 1e-3);
    EXPECT_NEAR(std::ranges::max(scores), 40, 1e-3);
  }
  is_done = true;
  writer.join();
  must(live.update(std::array{7}, std::vector<float>(kSpec.dim, 9)));
  must(plan.run(queries, 5, 1, scores, rows));
  EXPECT_EQ(rows[4], 7);
}

TEST(SearchMemory, DoesNotGrowWithTheTable) {
  const std::vector<std::uint8_t> packed(9'000'000);
  const auto size_for = [&](std::size_t rows) {
    return must(TopK::create(must(
                    EmbeddingTable::from_packed(std::span(packed).first(9 * rows), {rows, 1}))))
        .scratch_size(1000, 100, {.executor = &default_pool()});
  };
  must(set_num_threads(2));
  EXPECT_EQ(size_for(1'000'000), size_for(10'000));
  must(set_num_threads(0));
}

TEST(SearchErrors, NameTheirCause) {
  const TopK plan =
      must(TopK::create(must(EmbeddingTable::quantize(std::vector(20, 1.0F), {10, 2}))));
  std::vector<float> queries(6, 1);
  std::vector<float> scores(6);
  std::vector<std::int64_t> rows(6);
  const auto run = [&](const TopKRunOptions& options = {}) {
    return plan.run(queries, 3, 2, scores, rows, options);
  };
  std::vector<std::byte> little(100);
  const std::array<std::uint8_t, 11> mask{};
  EXPECT_TRUE(fails_with(plan.run(queries, 4, 1, scores, rows), "queries is too short"));
  EXPECT_TRUE(fails_with(plan.run(queries, 3, 3, scores, rows), "scores is too short"));
  EXPECT_TRUE(fails_with(plan.run(queries, 1, 1 << 17, scores, rows), "k is 131072, outside"));
  EXPECT_TRUE(fails_with(plan.run(queries, 3, 2, queries, rows), "overlaps an input"));
  EXPECT_TRUE(fails_with(run({.scratch = little}), "scratch memory is too short"));
  EXPECT_TRUE(fails_with(run({.allow = mask}), "allow has 11 bytes, but 10 rows need 10"));
  EXPECT_TRUE(fails_with(run({.exclude = std::array{1, 2}}), "do not make 3 equally long"));
  EXPECT_TRUE(fails_with(run({.exclude = std::array{1, 10, -1}}), "query 1: the excluded row 10",
                         StatusCode::bad_index));
  EXPECT_TRUE(fails_with(run({.exclude = std::array{1, 2}, .exclude_offsets = std::array{0, 2, 1}}),
                         "query 1: exclude_offsets gives it the entries from 2 to 1"));
  EXPECT_TRUE(fails_with(run({.exclude_offsets = std::array{0}}), "has 1 elements"));
  queries[5] = std::nanf("");
  EXPECT_TRUE(fails_with(run(), "query 2: its value 1 is nan"));
  queries[0] = 1e30F;
  EXPECT_TRUE(fails_with(run(), "query 0: its value 0 is 1e+30"));
  must(plan.run({}, 0, 5, {}, {}));
}

}  // namespace
}  // namespace quantjit::test
