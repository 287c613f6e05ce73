// A bad request gives the CPU's message, and leaves the GPU usable.
#include <limits>
#include <thread>

#include "support.h"

namespace quantjit::test {
namespace {

void spoil(Random& random, std::vector<std::int64_t>& numbers, IndexType type) {
  if (numbers.empty()) return;
  const std::int64_t huge = type == IndexType::int32 ? std::numeric_limits<std::int32_t>::max()
                                                     : std::numeric_limits<std::int64_t>::max();
  std::int64_t& number =
      numbers[random.one_in(4) ? random.pick<std::size_t>({0, numbers.size() - 1})
                               : random.between(0, numbers.size() - 1)];
  number =
      random.pick<std::int64_t>({-1, -3, number / 2, number % 1000 + 1, 5000, huge, -huge - 1});
}

std::vector<EmbeddingCase> spoiled_request(Random& random) {
  EmbeddingCase request(random, 8, false);
  request.spec = {.rows = 30, .dim = 8};
  request.table.assign(std::size_t{30} * 16, 1);
  request.row_map.clear();
  request.options.padding_idx.reset();
  if (request.options.mode == Pooling::max) request.options.mode = Pooling::sum;
  const std::size_t tables =
      request.options.mode == Pooling::none ? 1 : random.pick<std::size_t>({1, 3});
  request.draw_bags(random, tables * random.between(0, 20), random.one_in(20) ? 600 : 5);
  for (std::size_t faults = random.between(1, 4); faults != 0; --faults) {
    if (random.one_in(2)) spoil(random, request.indices, request.index_type);
    if (random.one_in(3)) spoil(random, request.offsets, request.offset_type);
  }
  if (random.one_in(8)) request.indices.push_back(0);
  if (request.options.weights == WeightFormat::per_lookup && request.weighted) {
    request.weights.resize(request.indices.size());
  } else if (request.weighted && random.one_in(3)) {
    request.weights.pop_back();
  }
  return {tables, request};
}

TEST(GpuLookupErrors, AreThoseOfTheCpu) {
  std::string messages;
  for (std::uint64_t seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    messages += expect_same_lookups(spoiled_request(random)).message();
  }
  for (const char* words :
       {"the first offset", "its end, offset", "the indices that remain", "positional weights",
        "is outside [0, 30)", "the offsets cover", "table 2, "})
    EXPECT_NE(messages.find(words), std::string::npos) << words;
}

class GpuBag : public testing::Test {
 protected:
  Status look_up(std::vector<int> indices, CudaStream stream = nullptr) {
    return bag.run({staged(IndexSpan(indices))}, out, {.stream = stream, .status = &status});
  }

  const std::vector<float> weights = std::vector<float>(std::size_t{4} * 8, 1);
  const EmbeddingTable table = must(EmbeddingTable::quantize(weights, {4, 8}));
  const EmbeddingBag bag =
      must(EmbeddingBag::create(table, {.mode = Pooling::none, .device = kGpu}));
  const DeviceStatus status = must(DeviceStatus::create(kGpu));
  cuda::Staging staged{kGpu};
  std::vector<float> results = std::vector<float>(16);
  const std::span<float> out = staged(results);
};

TEST_F(GpuBag, ReportsTheFirstCallThatFailedOnce) {
  must(look_up({0, 1}));
  must(look_up({0, 7}));
  must(look_up({9, 1}));
  EXPECT_TRUE(
      fails_with(status.collect(nullptr), "lookup 1: index 7 is outside", StatusCode::bad_index));
  must(look_up({2, 3}));
  must(status.collect(nullptr));
  staged.finish();
  EXPECT_EQ(results, std::vector<float>(16, 1));
}

TEST_F(GpuBag, WaitsForItsLookupsWhicheverStreamCollects) {
  const TestStream other;
  must(look_up({8}, other.get()));
  EXPECT_TRUE(fails_with(status.collect(nullptr), "index 8 is outside", StatusCode::bad_index));
}

// The lengths are many, and a bag is huge, so each call has four launches.
TEST_F(GpuBag, LetsThreadsShareAStatusOnOneStream) {
  const EmbeddingBag pooling =
      must(EmbeddingBag::create(table, {.offsets = OffsetFormat::lengths, .device = kGpu}));
  std::vector<std::jthread> threads;
  for (const int longest : {600, 900, 1200}) {
    threads.emplace_back([&, longest] {
      std::vector<int> lengths(2100);
      lengths[0] = longest;
      lengths.back() = 1;
      const std::vector<int> indices(static_cast<std::size_t>(longest) + 1);
      for (int call = 0; call < 3; ++call) {
        std::vector<float> sums(8 * lengths.size());
        cuda::Staging own(kGpu);
        must(pooling.run({own(indices), own(lengths)}, own(sums), {.status = &status}));
        own.finish();
        EXPECT_EQ(sums.front() + sums.back(), static_cast<float>(indices.size()));
      }
    });
  }
  threads.clear();
  must(status.collect(nullptr));
}

// These bags are long but not huge. The work on huge ones is limited by the number of slots.
TEST_F(GpuBag, DoesNotPoolTheSameIndicesAgainAndAgain) {
  const EmbeddingBag pooling = must(EmbeddingBag::create(table, {.device = kGpu}));
  const std::vector<int> indices(400);
  const std::vector<int> offsets = {0, 400, 0, 400, 0};
  std::vector<float> sums(8 * offsets.size(), -1);
  must(pooling.run({staged(indices), staged(offsets)}, staged(sums), {.status = &status}));
  EXPECT_TRUE(fails_with(status.collect(nullptr), "bag 1: its end, offset 0"));
  staged.finish();
  EXPECT_EQ(sums.front(), 400);
  EXPECT_EQ(sums.back(), -1);
}

TEST_F(GpuBag, KeepsAStatusToOneStreamAtATime) {
  const TestStream other;
  must(look_up({0}));
  EXPECT_TRUE(fails_with(look_up({0}, other.get()), "another stream"));
  must(status.collect(nullptr));
  must(look_up({0}, other.get()));
  must(status.collect(other.get()));
}

TEST_F(GpuBag, KnowsThatEachThreadHasItsOwnPerThreadStream) {
  auto* const per_thread = std::bit_cast<CudaStream>(std::uintptr_t{2});
  must(look_up({0}, per_thread));
  std::thread([&] { EXPECT_TRUE(fails_with(look_up({0}, per_thread), "another stream")); }).join();
  must(look_up({0}, per_thread));
  must(status.collect(per_thread));
}

TEST_F(GpuBag, RefusesBuffersThatAKernelCouldNotUse) {
  const std::vector<int> host = {0, 1};
  const std::span<const int> indices = staged(host);
  const LookupRunOptions options{.status = &status};
  EXPECT_TRUE(fails_with(bag.run({indices}, out), "needs a DeviceStatus"));
  EXPECT_TRUE(fails_with(bag.run({host}, out, options), "indices is in the host's memory"));
  EXPECT_TRUE(fails_with(bag.run({indices}, results, options), "output is in the host's memory"));
  const auto* odd = reinterpret_cast<const char*>(indices.data()) + 1;
  EXPECT_TRUE(
      fails_with(bag.run({{odd, 1, IndexType::int32}}, out, options), "multiple of 4 bytes"));
  std::size_t skipped = 0;
  EXPECT_TRUE(fails_with(bag.run({indices}, out, {.skipped = &skipped, .status = &status}),
                         "skipped is in the host's"));
  EXPECT_TRUE(
      fails_with(EmbeddingTable::from_packed(kGpu, table.packed(), table.spec()), "host's memory"));
  EXPECT_TRUE(fails_with(
      EmbeddingTable::from_packed(kGpu, {bag.table().packed().data(), std::size_t{1} << 44},
                                  {std::size_t{1} << 40, 8}),
      "beyond the end of its allocation"));
  must(status.collect(nullptr));
}

}  // namespace
}  // namespace quantjit::test
