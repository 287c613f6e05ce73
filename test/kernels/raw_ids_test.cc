// Lookups with either modulo against the same lookups of the remainders.
#include <sys/mman.h>

#include <limits>

#include "rows/modulus.h"
#include "support/embedding_case.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

QUANTJIT_PER_ISA(RawIds, tested_base_isas());

constexpr std::uint64_t kLargest = std::numeric_limits<std::uint64_t>::max();

/// Half of them are near a place where a quotient or a sign changes.
std::int64_t draw_id(Random& random, std::uint64_t divisor, IndexType type) {
  const auto edge = random.pick<std::uint64_t>(
      {0, kLargest / 2, random.bits() / divisor * divisor, kLargest / divisor * divisor});
  const std::uint64_t id = random.one_in(2) ? random.bits() : edge + random.between(0, 2) - 1;
  return type == IndexType::int32 ? static_cast<std::int32_t>(id) : static_cast<std::int64_t>(id);
}

std::int64_t remainder_of(std::int64_t id, std::uint64_t divisor, IdMapping ids) {
  if (ids == IdMapping::modulo)
    return static_cast<std::int64_t>(static_cast<std::uint64_t>(id) % divisor);
  const auto rows = static_cast<std::int64_t>(divisor);
  return (id % rows + rows) % rows;
}

void expect_equals_remainders(EmbeddingCase request, Random& random, Isa isa) {
  EmbeddingCase plain = request;
  request.options.ids = random.pick({IdMapping::modulo, IdMapping::signed_modulo});
  for (std::size_t i = 0; i < request.indices.size(); ++i) {
    const std::int64_t id = draw_id(random, request.index_limit(), request.index_type);
    const bool is_pruned = id == -1 && request.options.pruning == Pruning::minus_one;
    request.indices[i] = id;
    plain.indices[i] =
        is_pruned ? id : remainder_of(id, request.index_limit(), request.options.ids);
  }
  const auto expected = plain.run(Isa::reference, Edge::back);
  const auto actual = request.run(isa, random.edge());
  must(actual.status);
  const FloatType type = request.options.output.type;
  EXPECT_TRUE(same_bits(actual.out.floats(type), expected.out.floats(type)));
  EXPECT_EQ(actual.skipped, 0U);
}

TEST_P(RawIds, EqualTheirRemainders) {
  for_each_seed(400, [&](Random& random) {
    expect_equals_remainders(EmbeddingCase(random, draw_dim(random), false), random, GetParam());
  });
}

TEST_P(RawIds, SurviveSeveralPassesOverBagsLongerThanTheWindow) {
  for_each_seed(20, [&](Random& random) {
    EmbeddingCase request(random, random.between(500, 600), false);
    request.draw_bags(random, 4, 700);
    expect_equals_remainders(request, random, GetParam());
  });
}

// The rows of this table are mostly never touched, and so take no memory.
TEST_P(RawIds, ReachTheRowsOfAHugeTable) {
  constexpr std::size_t kRows = (std::size_t{1} << 32) + 15;
  const std::size_t bytes = kRows * sizeof(Float16);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  const std::shared_ptr<void> owner(memory, [=](void* start) { munmap(start, bytes); });
  madvise(memory, bytes, MADV_NOHUGEPAGE);
  Random random(1);
  std::vector<std::int64_t> ids(900);
  std::vector<float> expected;
  for (std::int64_t& id : ids) {
    id = draw_id(random, kRows, IndexType::int64);
    const std::uint64_t row = static_cast<std::uint64_t>(id) % kRows;
    expected.push_back(static_cast<float>(1 + row % 2000));
    static_cast<Float16*>(memory)[row] = to_float16(expected.back());
  }
  const auto table = must(EmbeddingTable::from_packed({static_cast<std::uint8_t*>(memory), bytes},
                                                      {kRows, 1, RowFormat::float16}));
  const auto bag = must(EmbeddingBag::create(
      table, {.mode = Pooling::none, .isa = GetParam(), .ids = IdMapping::modulo}));
  std::vector<float> out(ids.size());
  must(
      bag.run({guarded_indices(ids, IndexType::int64, Edge::back).indices(IndexType::int64)}, out));
  EXPECT_EQ(bag.isa(), GetParam());
  EXPECT_EQ(out, expected);
}

TEST(Modulus, IsExactForAnyDivisor) {
  Random random(1);
  for (int i = 0; i < 20'000; ++i) {
    const std::uint64_t divisor =
        std::max<std::uint64_t>(random.bits() >> random.between(7, 63), 1);
    const std::int64_t id = draw_id(random, divisor, IndexType::int64);
    const auto ids = random.pick({IdMapping::modulo, IdMapping::signed_modulo});
    ASSERT_EQ(Modulus::of(divisor, ids).reduce(static_cast<std::uint64_t>(id)),
              static_cast<std::uint64_t>(remainder_of(id, divisor, ids)))
        << id << " modulo " << divisor;
  }
}

TEST(Modulus, NeedsRows) {
  const auto table = must(EmbeddingTable::from_packed({}, {.rows = 0, .dim = 4}));
  EXPECT_TRUE(fails_with(EmbeddingBag::create(table, {.ids = IdMapping::modulo}), "modulo 0 rows"));
}

TEST_P(RawIds, BadOnesAreCountedForEachTable) {
  const auto table =
      must(EmbeddingTable::quantize(Random(1).gaussians(640), {.rows = 10, .dim = 64}));
  EmbeddingBagOptions options{
      .offsets = OffsetFormat::lengths, .on_bad_index = OnBadIndex::skip, .isa = GetParam()};
  const auto skipping = must(EmbeddingBag::create(table, options));
  options.ids = IdMapping::modulo;
  const auto tables = must(EmbeddingBagCollection::create(
      std::array{skipping, must(EmbeddingBag::create(table, options)), skipping}));
  const std::vector<std::int32_t> lengths(3 * std::size_t{100}, 20);
  std::vector<std::int32_t> ids(20 * lengths.size(), 10);
  std::fill_n(ids.begin(), 1993, 9);
  std::vector<float> out(100 * tables.dim());
  std::vector<std::size_t> counts = {5, 5, 5};
  std::size_t total = 0;
  BackwardsExecutor executor;
  must(tables.run({ids, lengths}, out,
                  {.executor = &executor, .skipped = &total, .skipped_per_table = counts}));
  EXPECT_EQ(counts, (std::vector<std::size_t>{7, 0, 2000}));
  EXPECT_EQ(total, 2007U);
  EXPECT_GT(executor.tasks, 1U);
  counts.pop_back();
  EXPECT_TRUE(
      fails_with(tables.run({ids, lengths}, out, {.skipped_per_table = counts}), "2 counts"));
}

}  // namespace
}  // namespace quantjit::test
