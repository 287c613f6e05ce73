// Updates of live tables, and lookups that meet one half way.
#include <cmath>
#include <future>
#include <numeric>

#include "support/embedding_case.h"
#include "support/isas.h"
#include "support/stalled_update.h"

namespace quantjit::test {
namespace {

QUANTJIT_PER_ISA(LiveTables, tested_base_isas());

std::vector<std::uint8_t> bytes_of(const EmbeddingTable& table) {
  const EmbeddingTable copy = must(table.clone());
  return {copy.packed().begin(), copy.packed().end()};
}

struct PackedUpdate {
  std::vector<std::int64_t> ids;
  std::vector<std::uint8_t> rows;
};

/// Overwrites some rows of the request's table with others, and returns that as an update.
PackedUpdate shuffle_some_rows(EmbeddingCase& request, Random& random) {
  const std::size_t width =
      must(packed_size({1, request.spec.dim, request.spec.format, request.spec.layout}));
  const std::size_t stride = std::max(request.spec.row_stride, width);
  const std::vector<std::uint8_t> before = request.table;
  PackedUpdate update;
  for (std::size_t count = random.between(1, request.spec.rows); count > 0; --count) {
    const std::size_t id = random.between(0, request.spec.rows - 1);
    const auto row =
        std::span(before).subspan(random.between(0, request.spec.rows - 1) * stride, width);
    update.ids.push_back(static_cast<std::int64_t>(id));
    update.rows.insert(update.rows.end(), row.begin(), row.end());
    std::ranges::copy(row, &request.table[id * stride]);
  }
  return update;
}

TEST_P(LiveTables, ServeTheNewRowsDuringAndAfterAnUpdate) {
  for_each_seed(150, [&](Random& random) {
    EmbeddingCase request(random, draw_dim(random), false);
    request.options.ids = random.any<IdMapping>();
    const auto live =
        must(LiveTable::create(must(EmbeddingTable::from_packed(request.table, request.spec))));
    const std::vector<std::uint8_t> before = bytes_of(live);
    const PackedUpdate update = shuffle_some_rows(request, random);
    const auto expected = request.run(Isa::reference, Edge::back);
    const auto expect_new_rows = [&] {
      const auto actual = request.run_on(live, GetParam(), random.edge());
      const FloatType type = request.options.output.type;
      EXPECT_TRUE(same_bits(actual.out.floats(type), expected.out.floats(type)));
      EXPECT_EQ(actual.skipped, expected.skipped);
    };
    StalledUpdate stalled(live, [&] { return live.update_packed(update.ids, update.rows); });
    expect_new_rows();
    EXPECT_FALSE(stalled.has_returned());
    EXPECT_TRUE(std::ranges::equal(live.table().packed(), before));
    must(stalled.finish());
    expect_new_rows();
  });
}

// So many scattered rows give chains in the overlay, and so many lookups a call in several pieces.
TEST_P(LiveTables, FindEveryRowOfALargeUpdate) {
  constexpr std::size_t kRows = 60'000;
  std::vector<float> values(kRows);
  const auto live = must(
      LiveTable::create(must(EmbeddingTable::quantize(values, {kRows, 1, RowFormat::float32}))));
  const auto bag = must(EmbeddingBag::create(live, {.mode = Pooling::none, .isa = GetParam()}));
  std::vector<std::int32_t> all(kRows);
  std::iota(all.begin(), all.end(), 0);
  Random random(1);
  for (const std::size_t count : {OverlayBuilder::kMostRows, 3 * OverlayBuilder::kMostRows + 1}) {
    const std::vector<float> weights = random.gaussians(count);
    std::vector<std::int64_t> ids(count);
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t row = random.between(0, kRows - 1);
      ids[i] = static_cast<std::int64_t>(row);
      values[row] = weights[i];
    }
    std::vector<float> out(kRows);
    StalledUpdate stalled(live, [&] { return live.update(ids, weights); });
    const bool is_one_round = count == OverlayBuilder::kMostRows;
    if (!is_one_round) must(stalled.finish());
    must(bag.run({all}, out));
    EXPECT_TRUE(same_bits(out, values));
  }
}

TEST_P(LiveTables, QuantizeAsAFixedTableDoes) {
  for_each_seed(40, [&](Random& random) {
    const std::size_t dim = draw_dim(random);
    const TableSpec spec{5, dim, draw_format(random, dim), random.any<RowLayout>()};
    std::vector<float> weights = random.gaussians(5 * dim);
    const auto live = must(LiveTable::create(must(EmbeddingTable::quantize(weights, spec))));
    const std::vector<float> fresh = random.gaussians(3 * dim);
    must(live.update(std::array{9, 1, 14}, fresh,
                     {.id_mapping = IdMapping::modulo, .isa = GetParam()}));
    std::copy_n(&fresh[dim], dim, &weights[dim]);
    std::copy_n(&fresh[2 * dim], dim, &weights[4 * dim]);
    EXPECT_EQ(bytes_of(live), bytes_of(must(EmbeddingTable::quantize(weights, spec))));
  });
}

TEST(LiveTable, IsUnchangedByABadUpdate) {
  std::vector<float> weights = {1, 2, 3, 4};
  const auto fixed = must(EmbeddingTable::quantize(weights, {.rows = 2, .dim = 2}));
  const auto live = must(LiveTable::create(fixed));
  std::vector<std::uint8_t> rows = bytes_of(fixed);
  EXPECT_TRUE(
      fails_with(live.update(std::array{1, 2}, weights), "ids[1] is 2", StatusCode::bad_index));
  EXPECT_TRUE(fails_with(live.update_packed(std::array{1, -1}, rows), "ids[1] is -1",
                         StatusCode::bad_index));
  EXPECT_TRUE(fails_with(live.update(std::array{1}, weights), "weights holds 4"));
  EXPECT_TRUE(fails_with(live.update_packed(std::array{1}, rows), "not 1 rows of 10"));
  EXPECT_TRUE(fails_with(live.update_packed(std::array{1, 0}, live.table().packed()), "itself"));
  weights[3] = NAN;
  EXPECT_TRUE(fails_with(live.update(std::array{1, 0}, weights), "row 1 cannot"));
  std::fill_n(&rows[12], 4, 0xff);
  EXPECT_TRUE(fails_with(live.update_packed(std::array{1, 0}, rows), "packed row 1 has the scale"));
  must(live.update({}, {}));
  EXPECT_EQ(bytes_of(live), bytes_of(fixed));
  EXPECT_TRUE(live.table().is_live() && !must(live.table().clone()).is_live() && !fixed.is_live());
}

}  // namespace
}  // namespace quantjit::test
