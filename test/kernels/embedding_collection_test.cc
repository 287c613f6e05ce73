// Many tables in one call give what one call per table gives, on any threads.
#include <cstring>

#include "support/embedding_case.h"
#include "support/expect.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

QUANTJIT_PER_ISA(EmbeddingCollection, tested_base_isas());

std::vector<EmbeddingCase> draw_tables(Random& random, std::size_t batch) {
  std::vector<EmbeddingCase> tables;
  for (std::size_t count = random.between(1, 6); count > 0; --count) {
    EmbeddingCase& table = tables.emplace_back(random, random.between(1, 70), false);
    const EmbeddingCase& first = tables.front();
    table.weighted = first.weighted;
    table.options.mode = first.weighted ? random.pick({Pooling::sum, Pooling::mean})
                                        : random.pick({Pooling::sum, Pooling::mean, Pooling::max});
    table.options.offsets = first.options.offsets;
    table.options.weights = WeightFormat::per_lookup;
    if (table.options.output.type != first.options.output.type)
      table.options.output = first.options.output;
    table.out_gap = 0;
    table.draw_bags(random, batch, random.pick<std::size_t>({1, 4, 60}));
  }
  return tables;
}

/// The tables' lookups, one table after another.
struct Request {
  explicit Request(const std::vector<EmbeddingCase>& tables) {
    const OffsetFormat format = tables[0].options.offsets;
    for (const EmbeddingCase& table : tables) {
      for (std::size_t bag = 0; bag < table.lengths.size(); ++bag) {
        offsets.push_back(table.offsets[bag] +
                          (format == OffsetFormat::lengths ? 0 : std::ssize(indices)));
      }
      indices.insert(indices.end(), table.indices.begin(), table.indices.end());
      weights.insert(weights.end(), table.weights.begin(), table.weights.end());
    }
    if (format == OffsetFormat::starts_and_end) offsets.push_back(std::ssize(indices));
  }

  std::vector<std::int64_t> indices;
  std::vector<std::int64_t> offsets;
  std::vector<float> weights;
};

EmbeddingBagCollection make_collection(const std::vector<EmbeddingCase>& tables, Isa isa) {
  std::vector<EmbeddingBag> bags;
  for (const EmbeddingCase& table : tables) {
    EmbeddingBagOptions options = table.options;
    options.row_map = table.row_map;
    options.isa = isa;
    bags.push_back(must(
        EmbeddingBag::create(must(EmbeddingTable::from_packed(table.table, table.spec)), options)));
  }
  return must(EmbeddingBagCollection::create(bags));
}

/// Runs each table alone on the reference, and puts the results side by side in `out`.
std::size_t run_one_by_one(const std::vector<EmbeddingCase>& tables, std::span<std::uint8_t> out,
                           std::size_t stride_bytes) {
  std::size_t skipped = 0;
  std::size_t column = 0;
  for (const EmbeddingCase& table : tables) {
    const auto alone = table.run(Isa::reference, Edge::back);
    must(alone.status);
    const std::size_t width = table.spec.dim * size_of(table.options.output.type);
    for (std::size_t bag = 0; bag < table.lengths.size(); ++bag) {
      std::memcpy(&out[bag * stride_bytes + column], &alone.out.as()[bag * width], width);
    }
    column += width;
    skipped += alone.skipped;
  }
  return skipped;
}

TEST_P(EmbeddingCollection, EqualsOneCallPerTable) {
  must(set_num_threads(3));
  for_each_seed(60, [&](Random& random) {
    const auto batch = random.pick<std::size_t>({0, 1, 7, 300});
    const std::vector<EmbeddingCase> tables = draw_tables(random, batch);
    const auto collection = make_collection(tables, GetParam());
    const FloatType type = tables[0].options.output.type;
    const std::size_t stride = collection.dim() + random.between(0, 2);
    const GuardedBuffer expected(batch * stride * size_of(type), Edge::back);
    const std::size_t expected_skips =
        run_one_by_one(tables, expected.as(), stride * size_of(type));

    const Request request(tables);
    const IndexType index_type = tables[0].index_type;
    const GuardedBuffer indices = guarded_indices(request.indices, index_type, random.edge());
    BackwardsExecutor backwards;
    for (Executor* executor : std::array<Executor*, 3>{nullptr, &backwards, &default_pool()}) {
      const GuardedBuffer out(expected.as().size(), random.edge());
      std::size_t skipped = 0;
      must(collection.run({indices.indices(index_type), request.offsets, request.weights},
                          out.floats(type), {stride, executor, &skipped}));
      EXPECT_TRUE(same_bits(out.floats(type), expected.floats(type)));
      EXPECT_EQ(skipped, expected_skips);
    }
    if (batch <= 7) {
      EXPECT_EQ(backwards.tasks, 0U) << "small calls stay on the calling thread";
    }
  });
}

TEST(EmbeddingCollectionSplit, DividesOneHeavyTableByBags) {
  const auto table = must(EmbeddingTable::quantize(std::vector<float>(64), {.rows = 1, .dim = 64}));
  const auto bag = must(EmbeddingBag::create(table, {.offsets = OffsetFormat::lengths}));
  std::vector<std::int32_t> lengths(256, 1);
  std::fill(lengths.begin() + 128, lengths.end(), 200);
  std::vector<float> out(std::size_t{256} * 64);
  BackwardsExecutor executor;
  must(must(EmbeddingBagCollection::create(std::array{bag, bag}))
           .run({std::vector<std::int32_t>(std::size_t{128} * 201), lengths}, out,
                {.executor = &executor}));
  EXPECT_GE(executor.tasks, 8U);
}

}  // namespace
}  // namespace quantjit::test
