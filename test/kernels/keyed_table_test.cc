// Keyed tables against fixed tables with the same rows, and against a std::map.
#include <quantjit/keyed_table.h>

#include <cmath>
#include <map>
#include <numeric>

#include "base/checks.h"
#include "rows/keyed/keyed_rows.h"
#include "support/embedding_case.h"
#include "support/isas.h"
#include "support/search_case.h"
#include "support/stalled_update.h"

namespace quantjit::test {
namespace {

QUANTJIT_PER_ISA(KeyedTables, tested_base_isas());

using Keys = std::vector<std::int64_t>;

/// It rises with the row, and is never -1.
std::int64_t key_of(std::int64_t row, IndexType type = IndexType::int64) {
  return (row - 40) * (type == IndexType::int32 ? 1 << 10 : std::int64_t{1} << 40);
}

Keys keys_of_rows(std::size_t rows, IndexType type = IndexType::int64) {
  Keys keys(rows);
  for (std::size_t i = 0; i < rows; ++i) keys[i] = key_of(static_cast<std::int64_t>(i), type);
  return keys;
}

/// A table whose rows have one float each.
KeyedTable scalars(const Keys& keys, const std::vector<float>& values,
                   const std::vector<float>& default_row = {}) {
  return must(
      KeyedTable::quantize(keys, values, {keys.size(), 1, RowFormat::float32}, default_row));
}

std::vector<float> read(const KeyedTable& table, const Keys& keys, Isa isa,
                        std::size_t* unknown = nullptr) {
  const auto bag = must(EmbeddingBag::create(table, {.mode = Pooling::none, .isa = isa}));
  EXPECT_EQ(bag.isa(), isa);
  std::vector<float> values(keys.size());
  must(bag.run({keys}, values, {.skipped = unknown}));
  return values;
}

void expect_bits_of_row_numbers(EmbeddingCase request, Random& random, Isa isa) {
  const auto expected = request.run(Isa::reference, Edge::back);
  const auto rows = static_cast<std::int64_t>(request.spec.rows);
  const auto table =
      must(KeyedTable::create({keys_of_rows(request.spec.rows, request.index_type),
                               must(EmbeddingTable::from_packed(request.table, request.spec))}));
  for (std::int64_t& index : request.indices) {
    if (index != -1) index = key_of(index >= 0 && index < rows ? index : rows, request.index_type);
  }
  if (std::optional<std::int64_t>& padding = request.options.padding_idx)
    padding = key_of(*padding < 0 ? *padding + rows : *padding, request.index_type);
  BackwardsExecutor executor;
  const auto actual =
      request.run_on(table, isa, random.edge(), random.one_in(2) ? &executor : nullptr);
  must(actual.status);
  const FloatType type = request.options.output.type;
  EXPECT_TRUE(same_bits(actual.out.floats(type), expected.out.floats(type)));
  EXPECT_EQ(actual.skipped, expected.skipped);
}

TEST_P(KeyedTables, GiveTheBitsOfLookupsByRowNumber) {
  for_each_seed(300, [&](Random& random) {
    const bool is_long = random.one_in(15);
    EmbeddingCase request(random, is_long ? random.between(500, 600) : draw_dim(random), false);
    if (is_long) request.draw_bags(random, 4, 700);
    if (request.row_map.empty()) expect_bits_of_row_numbers(request, random, GetParam());
  });
}

void expect_contents(const KeyedTable& table, const std::map<std::int64_t, float>& expected) {
  const KeyedContents contents = must(table.contents());
  std::vector<float> values(contents.keys.size());
  must(contents.rows.dequantize(values));
  std::vector<std::pair<const std::int64_t, float>> pairs;
  pairs.reserve(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) pairs.emplace_back(contents.keys[i], values[i]);
  EXPECT_TRUE(std::ranges::equal(pairs, expected));
}

TEST_P(KeyedTables, BehaveAsAMap) {
  for_each_seed(12, [&](Random& random) {
    const auto range = random.pick<std::uint64_t>({3, 300, 20'000});
    const auto step = random.pick<std::uint64_t>({1, std::uint64_t{1} << 48, random.bits() | 1});
    const auto draw_keys = [&] {
      Keys keys(random.between(0, range / 2 + 2));
      for (std::int64_t& key : keys)
        key = static_cast<std::int64_t>((random.bits() % range - range / 2) * step);
      return keys;
    };
    const KeyedTable table = scalars({}, {}, {-9});
    std::map<std::int64_t, float> map;
    for (int round = 0; round < 16; ++round) {
      const Keys keys = draw_keys();
      const std::vector<float> values = random.gaussians(keys.size());
      const bool erases = random.one_in(3);
      must(erases ? table.erase(keys) : table.update(keys, values));
      for (std::size_t i = 0; i < keys.size(); ++i)
        erases ? void(map.erase(keys[i])) : void(map[keys[i]] = values[i]);
      const Keys asked = draw_keys();
      std::vector<float> expected;
      for (const std::int64_t key : asked) {
        expected.push_back(map.contains(key) ? map[key] : -9);
        ASSERT_EQ(table.contains(key), map.contains(key));
      }
      std::size_t unknown = 0;
      ASSERT_EQ(read(table, asked, GetParam(), &unknown), expected);
      ASSERT_EQ(unknown, static_cast<std::size_t>(std::ranges::count(expected, -9.0F)));
      ASSERT_EQ(table.size(), map.size());
    }
    expect_contents(table, map);
  });
}

TEST_P(KeyedTables, ShowAChangeThroughTheOverlayBeforeItIsStored) {
  const KeyedTable table = scalars({1, 2}, {10, 20}, {-9});
  const auto search = must(TopK::create(table, {.isa = GetParam()}));
  const auto best_keys = [&] {
    std::array<float, 3> scores{};
    Keys keys(3);
    must(search.run(std::array{1.0F}, 1, 3, scores, keys));
    return keys;
  };
  StalledUpdate inserting(table, [&] { return table.update(Keys{2, 3}, std::array{5.0F, 30.0F}); });
  EXPECT_EQ(read(table, {1, 2, 3, 4}, GetParam()), (std::vector<float>{10, 5, 30, -9}));
  EXPECT_FALSE(inserting.has_returned());
  must(inserting.finish());
  StalledUpdate erasing(table, [&] { return table.erase(Keys{3}); });
  EXPECT_EQ(read(table, {1, 2, 3}, GetParam()), (std::vector<float>{10, 5, -9}));
  EXPECT_EQ(best_keys(), (Keys{1, 2, -1}));
  must(erasing.finish());
  EXPECT_EQ(best_keys(), (Keys{1, 2, -1}));
}

/// The case's masks as lists of keys, padded with -1.
Keys allowed_keys(const SearchCase& search) {
  const std::size_t rows = search.spec.rows;
  const bool is_packed = search.allow_format == MaskFormat::bits;
  const std::size_t stride = is_packed ? ceil_div(rows, 8) : rows;
  Keys keys;
  for (std::size_t first = 0; first < search.allow.size(); first += stride) {
    for (std::size_t row = rows; row-- > 0;) {
      const int mark =
          is_packed ? search.allow[first + row / 8] >> row % 8 & 1 : search.allow[first + row];
      keys.push_back(mark != 0 ? key_of(static_cast<std::int64_t>(row)) : -1);
    }
  }
  return keys;
}

/// Its slots are in another order than its keys, and some are free.
KeyedTable scrambled_table(const SearchCase& search) {
  const auto rows = must(EmbeddingTable::from_packed(search.packed, search.spec));
  Keys strangers(search.spec.rows);
  std::iota(strangers.begin(), strangers.end(), 1);
  KeyedTable table = must(KeyedTable::create({strangers, rows}));
  must(table.erase(std::span(strangers).first(strangers.size() / 2)));
  const Keys keys = keys_of_rows(search.spec.rows);
  RowChange change({keys.begin(), keys.end()}, search.packed.data(), rows.spec().row_stride);
  KeyedRows::of(table)->apply(change);  // `update_packed` would refuse some of the strained rows.
  must(table.erase(strangers));
  return table;
}

TEST_P(KeyedTables, AreSearchedAsTheirRowsAre) {
  for_each_seed(80, [&](Random& random) {
    SearchCase search = SearchCase::draw(random, 400'000);
    SearchResults expected = search.expected();
    for (Keys* rows : {&expected.rows, &search.exclude}) {
      for (std::int64_t& row : *rows) row = row == -1 ? row : key_of(row);
    }
    const Keys allowed = allowed_keys(search);
    BackwardsExecutor executor;
    const TopKRunOptions options{
        .exclude = search.exclude,
        .exclude_offsets = search.exclude_offsets,
        .executor = random.one_in(2) ? &executor : nullptr,
        .allow_keys = search.allow.empty() ? std::nullopt : std::optional<IndexSpan>(allowed),
        .allows_keys_per_query = allowed.size() > search.spec.rows};
    SearchResults actual{std::vector<float>(expected.rows.size()), Keys(expected.rows.size())};
    const auto plan = must(TopK::create(scrambled_table(search), {.isa = GetParam()}));
    must(plan.run(search.queries, search.batch, search.k, actual.scores, actual.rows, options));
    EXPECT_EQ(plan.isa(), GetParam());
    EXPECT_TRUE(same_results(actual, expected));
  });
}

TEST_P(KeyedTables, ShareACollectionWithFixedOnes) {
  const EmbeddingBagOptions options{.offsets = OffsetFormat::lengths, .isa = GetParam()};
  const auto fixed =
      must(EmbeddingTable::quantize(std::array{1.0F, 2.0F}, {2, 1, RowFormat::float32}));
  const auto tables = must(EmbeddingBagCollection::create(
      std::array{must(EmbeddingBag::create(scalars({-7}, {10}, {100}), options)),
                 must(EmbeddingBag::create(fixed, options)),
                 must(EmbeddingBag::create(scalars({5}, {50}), options))}));
  const std::array lengths = {3, 2, 1};
  std::vector<float> out(3);
  std::vector<std::size_t> unknown(3);
  must(tables.run({Keys{-7, 8, 9, 0, 1, 5}, lengths}, out, {.skipped_per_table = unknown}));
  EXPECT_EQ(out, (std::vector<float>{210, 3, 50}));
  EXPECT_EQ(unknown, (std::vector<std::size_t>{2, 0, 0}));
  EXPECT_TRUE(fails_with(tables.run({Keys{-7, 8, 9, 0, 1, 6}, lengths}, out), "key 6",
                         StatusCode::bad_index));
}

TEST(KeyedTable, ReusesItsMemoryUnderEndlessTurnover) {
  const KeyedTable table = scalars({}, {});
  const auto bytes = [&] {
    std::size_t sum = 0;
    for (const auto& part : KeyedRows::of(table)->memory()) sum += part.size();
    return sum;
  };
  Keys keys(1000);
  std::size_t early_bytes = 0;
  for (std::int64_t round = 0; round < 100; ++round) {
    const Keys old_keys = keys;
    std::iota(keys.begin(), keys.end(), 1 + 1000 * round);
    must(table.update(keys, std::vector<float>(keys.size())));
    must(table.erase(old_keys));
    if (round == 3) early_bytes = bytes();
  }
  EXPECT_EQ(table.size(), keys.size());
  EXPECT_EQ(bytes(), early_bytes);
}

TEST(KeyedTable, RefusesWhatNeedsRowNumbers) {
  const auto table = must(KeyedTable::quantize(Keys{4}, std::array{1.0F, 2.0F}, {1, 2}));
  EXPECT_TRUE(fails_with(table.update(Keys{5, 6}, std::array{1.0F, 2.0F, NAN, 1.0F}), "row 1"));
  EXPECT_EQ(table.size(), 1U);
  EXPECT_TRUE(fails_with(EmbeddingBag::create(table, {.ids = IdMapping::modulo}), "no modulo"));
  EXPECT_TRUE(fails_with(table.table().clone(), "contents"));
  std::array<float, 2> values{};
  EXPECT_TRUE(fails_with(table.table().dequantize(values), "contents"));
  EXPECT_TRUE(fails_with(table.table().pin(), "stays on the CPU", StatusCode::unsupported));
  EXPECT_TRUE(fails_with(KeyedTable::quantize(Keys{4, 5}, values, {1, 2}), "2 keys for 1 rows"));
}

}  // namespace
}  // namespace quantjit::test
