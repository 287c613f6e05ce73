#include <cmath>

#include "support.h"
#include "support/search_case.h"

namespace quantjit::test {
namespace {

Status search_on(Device device, const SearchCase& search, SearchResults& results) {
  const TopK plan = must(TopK::create(must(EmbeddingTable::from_packed(search.packed, search.spec)),
                                      {.device = device}));
  const DeviceStatus status = must(DeviceStatus::create(kGpu));
  results.scores.assign(search.batch * search.k, 0);
  results.rows.assign(search.batch * search.k, 0);
  cuda::Staging staged(device);
  TopKRunOptions options{.allow = staged(search.allow),
                         .allow_format = search.allow_format,
                         .exclude = staged(search.exclude),
                         .exclude_offsets = staged(search.exclude_offsets),
                         .status = &status};
  options.scratch = staged.scratch(plan.scratch_size(search.batch, search.k, options));
  const Status queued = plan.run(staged(search.queries), search.batch, search.k,
                                 staged(results.scores), staged(results.rows), options);
  staged.finish();
  return queued.ok() ? status.collect(nullptr) : queued;
}

void expect_brute_force_on_gpu(const SearchCase& search) {
  SearchResults results;
  must(search_on(kGpu, search, results));
  EXPECT_TRUE(same_results(results, search.expected()))
      << search.spec.rows << " " << spelling(search.spec.format) << " rows of " << search.spec.dim
      << ", " << search.batch << " queries, k = " << search.k;
}

TEST(GpuSearch, EqualsBruteForce) {
  for_each_gpu_seed(10, [](Random& random) {
    expect_brute_force_on_gpu(SearchCase::draw(random, is_slow() ? 500'000 : 20'000'000));
  });
}

TEST(GpuSearch, IsExactOnTablesThatStrainTheBound) {
  Random random(1);
  for (const Strain strain : kStrains) {
    SCOPED_TRACE(static_cast<int>(strain));
    expect_brute_force_on_gpu({random, {is_slow() ? 5000U : 300'000U, 16}, 9, 3, strain});
  }
  expect_brute_force_on_gpu({random, {1500, 16}, 70, 1});
  expect_brute_force_on_gpu(
      {random, {is_slow() ? 9000U : 900'000U, 16}, 2, is_slow() ? 600U : 10'000U});
}

TEST(GpuSearch, GivesTheCpusErrors) {
  Random random(2);
  const SearchCase sound(random, {300, 16}, 3, 2);
  std::vector cases(4, sound);
  cases[0].queries[20] = cases[0].queries[17] = std::nanf("");
  cases[0].queries[40] = 1e38F;
  cases[1].exclude = {1, 2, -1, 300, -2, 0};
  cases[2].exclude = cases[3].exclude = {1, 2};
  cases[2].exclude_offsets = {0, 9, 1};
  cases[3].exclude_offsets = {0, 0, 1, 1};
  for (const SearchCase& search : cases) {
    SearchResults results;
    const Status expected = search_on({}, search, results);
    EXPECT_FALSE(expected.ok());
    EXPECT_TRUE(fails_with(search_on(kGpu, search, results), expected.message(), expected.code()));
  }
}

}  // namespace
}  // namespace quantjit::test
