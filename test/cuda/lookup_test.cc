#include <limits>
#include <numeric>

#include "support.h"

namespace quantjit::test {
namespace {

void expect_good_lookups(std::span<const EmbeddingCase> tables) {
  must(expect_same_lookups(tables));
}

/// Another request with other options, for the same rows and so the same kernel.
EmbeddingCase on_same_rows(Random& random, const EmbeddingCase& first) {
  EmbeddingCase other(random, first.spec.dim, false);
  if ((other.options.mode == Pooling::max) != (first.options.mode == Pooling::max)) {
    other.options.mode = first.options.mode;
    other.options.weights = WeightFormat::per_lookup;
    other.weighted = false;
  }
  other.spec = first.spec;
  other.table = first.table;
  other.row_map = first.row_map;
  other.options.padding_idx = first.options.padding_idx;
  other.draw_bags(random, random.between(0, 40), random.pick<std::size_t>({1, 9, 70, 140}));
  return other;
}

TEST(GpuLookups, EqualTheReference) {
  for_each_gpu_seed(24, [](Random& random) {
    const EmbeddingCase request(random, draw_dim(random), random.one_in(3));
    expect_good_lookups({&request, 1});
    for (int i = 0; i < 3; ++i) expect_good_lookups(std::array{on_same_rows(random, request)});
  });
}

EmbeddingCase plain_case(Random& random, std::size_t dim, RowFormat format,
                         EmbeddingBagOptions options) {
  EmbeddingCase request(random, dim, false);
  request.spec.format = format;
  request.options = std::move(options);
  request.weighted = request.weighted && request.options.mode != Pooling::max;
  request.row_map.clear();
  request.draw_table(random, false);
  return request;
}

TEST(GpuLookups, ReadEveryFloat8Code) {
  Random random(1);
  for (const RowFormat format : {RowFormat::float8_e4m3, RowFormat::float8_e5m2}) {
    EmbeddingCase request = plain_case(random, 257, format, {.mode = Pooling::none});
    // With an odd width, each code comes to lie in each byte of a word.
    std::iota(request.table.begin(), request.table.end(), 0);
    request.draw_bags(random, 20, 5);
    expect_good_lookups({&request, 1});
  }
}

// Where the first row lies decides where the sums are carried.
TEST(GpuLookups, ShareLongBagsAmongTeams) {
  Random random(1);
  for (const auto& [format, mode] : {std::pair{RowFormat::int8, Pooling::mean},
                                     {RowFormat::float16, Pooling::sum},
                                     {RowFormat::int4, Pooling::max}}) {
    EmbeddingCase request = plain_case(random, 40, format,
                                       {.mode = mode,
                                        .offsets = OffsetFormat::lengths,
                                        .padding_idx = 0,
                                        .on_bad_index = OnBadIndex::skip});
    request.draw_bags(random, 1, 0);
    for (const auto& [length, paddings] : {std::pair{513, 0},
                                           {514, 0},
                                           {3, 1},
                                           {515, 1},
                                           {1025, 0},
                                           {1026, 0},
                                           {1600, 513},
                                           {700, 700},
                                           {200, 0},
                                           {0, 0},
                                           {1, 0},
                                           {9000, 37},
                                           {17'000, 8800}}) {
      request.lengths.push_back(static_cast<std::size_t>(length));
      request.offsets.push_back(length);
      for (int i = 0; i < length; ++i)
        request.indices.push_back(i < paddings ? 0
                                               : static_cast<std::int64_t>(random.between(
                                                     i == paddings ? 1 : 0, request.spec.rows)));
    }
    request.weights = random.gaussians(request.weighted ? request.indices.size() : 0);
    // Each call must leave the slots of the runs free for the next one.
    for (const std::size_t calls : {1U, 3U}) must(expect_same_lookups({&request, 1}, calls));
    // A plan that has seen no huge bag for a while pools its first one in place.
    must(expect_same_lookups({&request, 1}, 1, 10));
    request.lengths.resize(2 * request.lengths.size());
    request.offsets.insert(request.offsets.begin(), request.offsets.size(), 0);
    must(expect_same_lookups(std::array{request, request}, 2));
  }
}

TEST(GpuLookups, PoolInPlaceTheHugeBagsThatFindNoSlots) {
  if (is_slow()) GTEST_SKIP() << "it takes millions of lookups to fill the slots";
  Random random(4);
  EmbeddingCase request = plain_case(random, 600, RowFormat::int8, {});
  request.draw_bags(random, 40, 60'000);
  must(expect_same_lookups({&request, 1}, 3));
}

/// Gives the request's lookups to bags of these lengths instead.
void set_lengths(EmbeddingCase& request, Random& random, const std::vector<std::size_t>& lengths) {
  const std::size_t count = std::reduce(lengths.begin(), lengths.end());
  while (request.indices.size() < count) request.draw_bags(random, count, 4);
  request.indices.resize(count);
  request.weights = random.gaussians(request.weighted ? std::max<std::size_t>(count, 200) : 0);
  if (request.weighted && request.options.weights == WeightFormat::per_lookup)
    request.weights.resize(count);
  request.lengths = lengths;
  request.offsets.assign(lengths.begin(), lengths.end());
  if (request.options.offsets == OffsetFormat::lengths) return;
  if (request.options.offsets == OffsetFormat::starts_and_end) request.offsets.push_back(0);
  std::exclusive_scan(request.offsets.begin(), request.offsets.end(), request.offsets.begin(),
                      std::int64_t{0});
}

TEST(GpuLookups, TakeBagsOfOneSeveralAtATime) {
  for_each_gpu_seed(8, [](Random& random) {
    EmbeddingCase request(random, random.pick<std::size_t>({20, 64, 128, 300}), false);
    if (request.options.mode == Pooling::none) request.options.mode = Pooling::sum;
    std::vector<std::size_t> lengths(random.between(130, 200), 1);
    const auto expect_good = [&] {
      set_lengths(request, random, lengths);
      expect_good_lookups({&request, 1});
    };
    expect_good();
    lengths[3] = 0;  // The call still has as many lookups as bags, so it is the blocks that notice.
    lengths[random.between(4, 129)] = 2;
    expect_good();
  });
}

TEST(GpuLookups, TakeBagsOfOneInManyTablesAndAroundAHugeBag) {
  Random random(5);
  for (const OffsetFormat offsets : {OffsetFormat::lengths, OffsetFormat::starts}) {
    EmbeddingCase request = plain_case(random, 20, RowFormat::int8, {.offsets = offsets});
    request.draw_bags(random, 1, 0);
    std::vector<std::size_t> lengths(2100,
                                     1);  // So many lengths are summed by a kernel of their own.
    set_lengths(request, random, lengths);
    expect_good_lookups(std::array{request, request});
    std::fill_n(lengths.begin() + 500, 1200, 0);
    lengths[700] = 1000;
    lengths[1500] = 200;
    set_lengths(request, random, lengths);
    expect_good_lookups(std::array{request, request});
  }
}

TEST(GpuLookups, RefuseBadBagsOfOne) {
  Random random(6);
  EmbeddingCase good = plain_case(random, 20, RowFormat::int8, {.offsets = OffsetFormat::starts});
  good.draw_bags(random, 1, 0);
  set_lengths(good, random, std::vector<std::size_t>(150, 1));
  EmbeddingCase bad_index = good;
  bad_index.indices[77] = static_cast<std::int64_t>(good.spec.rows);
  EXPECT_TRUE(fails_with(expect_same_lookups({&bad_index, 1}), "bag 77", StatusCode::bad_index));
  EmbeddingCase bad_offsets = good;  // All bags from the 64th on still have a length of one.
  for (std::size_t i = 64; i < good.offsets.size(); ++i) bad_offsets.offsets[i] += 1000;
  EXPECT_FALSE(expect_same_lookups({&bad_offsets, 1}).ok());
}

TEST(GpuLookups, SumManyLengths) {
  Random random(2);
  EmbeddingCase request =
      plain_case(random, 8, RowFormat::int8, {.offsets = OffsetFormat::lengths});
  for (const std::size_t bags : {2048U, 2049U, is_slow() ? 3000U : 2'200'000U}) {
    request.draw_bags(random, bags, 2);
    expect_good_lookups({&request, 1});
  }
}

TEST(GpuLookups, TakeRawIds) {
  Random random(3);
  EmbeddingCase request = plain_case(random, 8, RowFormat::int8,
                                     {.pruning = Pruning::minus_one, .ids = IdMapping::modulo});
  for (const IndexType type : enumerators<IndexType>()) {
    request.index_type = type;
    request.options.ids = type == IndexType::int32 ? IdMapping::modulo : IdMapping::signed_modulo;
    request.draw_bags(random, 20, 20);
    for (std::int64_t& id : request.indices) {
      const auto bits =
          static_cast<std::int64_t>(random.one_in(9) ? ~std::uint64_t{0} : random.bits());
      id = type == IndexType::int32 ? static_cast<std::int32_t>(bits) : bits;
    }
    expect_good_lookups({&request, 1});
  }
}

TEST(GpuLookups, ServeACollectionOfDifferentTables) {
  for_each_gpu_seed(3, [](Random& random) {
    const auto offsets = random.any<OffsetFormat>();
    const OutputFormat output = random.output_format();
    std::vector<EmbeddingCase> tables;
    for (const std::size_t dim : {draw_dim(random), draw_dim(random), std::size_t{32}}) {
      tables.push_back(plain_case(random, dim, draw_format(random, dim),
                                  {.mode = random.pick({Pooling::sum, Pooling::mean, Pooling::max}),
                                   .offsets = offsets,
                                   .output = output,
                                   .on_bad_index = OnBadIndex::skip}));
    }
    tables.push_back(tables[1]);
    tables[0].weighted = false;
    tables[0].draw_bags(random, tables.size() * random.between(1, 40), 9);
    expect_good_lookups(tables);
  });
}

}  // namespace
}  // namespace quantjit::test
