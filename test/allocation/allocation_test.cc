// What allocates, and what happens when that fails.
#include "allocation/heap.h"
#include "model/files.h"
#include "server/process.h"
#include "support/fuzz.h"

#include <numeric>

#include <quantjit/model_file.h>

namespace quantjit::test {
namespace {

QUANTJIT_PER_OPERATOR(Allocation);

/// Fails each allocation of `attempt` in turn, until there is none left. `recover` then runs with
/// a working heap. Returns how many attempts ended in an error.
std::size_t fail_each_allocation(const std::function<Status()>& attempt,
                                 const std::function<void()>& recover) {
  std::size_t errors = 0;
  for (const Shortage shortage : {Shortage::temporary, Shortage::permanent}) {
    bool has_failed = true;
    for (std::size_t granted = 0; has_failed && !testing::Test::HasFailure(); ++granted) {
      Status status;
      try {
        const FailingHeap heap(granted, shortage);
        status = attempt();
        has_failed = heap.has_failed();
      } catch (const std::bad_alloc&) {  // From the test's own vectors: `guarded` is noexcept.
        continue;
      }
      errors += status.ok() ? 0U : 1U;
      EXPECT_TRUE(status.ok() || (has_failed && status.code() == StatusCode::out_of_memory))
          << "after " << granted << " allocations: " << status.message();
      recover();
    }
  }
  return errors;
}

TEST_P(Allocation, RunAllocatesNothing) {
  must(set_num_threads(2));
  for (const Isa isa : available_isas()) {
    for (const bool large : {false, true}) {
      const std::size_t at_start = allocation_count();
      const Job job = must(GetParam().make({.large = large, .isa = isa}));
      ASSERT_GT(allocation_count(), at_start);
      default_pool().parallel_for(2, {[](void*, std::size_t) {}, nullptr});  // Starts its threads.
      std::vector<float> out(job.out_size);
      const std::size_t before = allocation_count();
      const bool ok = job.run(out, nullptr).ok() && job.run(out, &default_pool()).ok();
      EXPECT_EQ(allocation_count(), before) << isa_name(isa);
      EXPECT_TRUE(ok);
    }
  }
}

TEST(LiveAllocation, ReadersNeedNoneAndAFailedUpdateChangesNothing) {
  const auto live = must(LiveTable::create(
      must(EmbeddingTable::quantize(std::array{0.0F, 0.0F}, {2, 1, RowFormat::float32}))));
  const auto bag = must(EmbeddingBag::create(live, {.ids = IdMapping::modulo}));
  float version = 0;
  bool is_stored = true;
  const auto attempt = [&] {
    Status status = live.update(std::array{0, 1}, std::array{version + 1, version + 1});
    is_stored = status.ok();
    return status;
  };
  const auto check = [&] {
    std::array<float, 1> sum{};
    const std::size_t before = allocation_count();
    const bool ok = bag.run({std::array{6, 7}, std::array{0}}, sum).ok();
    EXPECT_EQ(allocation_count(), before);
    version += is_stored ? 1 : 0;
    EXPECT_TRUE(ok && sum[0] == 2 * version);
  };
  EXPECT_GT(fail_each_allocation(attempt, check), 0U);
}

TEST_P(Allocation, AFailureInCreateIsAnErrorAndLeavesNoTrace) {
  JobSpec spec{.shape = 1};
  const auto attempt = [&] {
    spec.shape += 12'600;  // Much the same sizes, but kernels that the cache lacks.
    return GetParam().make(spec).status();
  };
  const auto still_works = [&] {
    EXPECT_TRUE(same_bits(must(GetParam().make(spec)).result(),
                          must(GetParam().make({spec.shape, false, Isa::reference})).result()));
  };
  EXPECT_GT(fail_each_allocation(attempt, still_works), 20U);
}

TEST_P(Allocation, ABadRequestIsAnErrorEvenWithoutMemoryForItsMessage) {
  const Job job = must(GetParam().make({}));
  std::vector<float> out(job.out_size);
  const Status status = [&] {
    const FailingHeap heap(0, Shortage::permanent);
    return job.run_malformed(out, nullptr);
  }();
  EXPECT_TRUE(fails_with(status, "out of memory", StatusCode::out_of_memory));
}

TEST(KeyedAllocation, ReadersNeedNoneAndAFailedUpdateChangesNothing) {
  const auto table =
      must(KeyedTable::quantize({}, {}, {0, 1, RowFormat::float32}, std::array{0.0F}));
  const auto bag = must(EmbeddingBag::create(table));
  std::vector<std::int64_t> keys(300);
  std::iota(keys.begin(), keys.end(), 0);
  const std::vector<float> ones(keys.size(), 1);
  std::optional<KeyedTable> growing;
  bool is_stored = true;
  const auto attempt = [&] {
    Status status = growing->update(keys, ones);
    is_stored = status.ok();
    return status;
  };
  const auto check = [&] {
    EXPECT_EQ(growing->size(), is_stored ? keys.size() : 0);
    growing = must(KeyedTable::create(must(table.contents())));
  };
  growing = must(KeyedTable::create(must(table.contents())));
  EXPECT_GT(fail_each_allocation(attempt, check), 4U);
  must(table.update(std::span(keys).first(7), std::span(ones).first(7)));
  std::array<float, 1> sum{};
  const std::size_t before = allocation_count();
  EXPECT_TRUE(bag.run({keys, std::array{0}}, sum).ok() && sum[0] == 7);
  EXPECT_EQ(allocation_count(), before);
}

Status copy_entry(const ModelFile& file, const ModelEntry& entry, ModelWriter& writer) {
  const auto add = [&](const auto& loaded) {
    return loaded.ok() ? writer.add(entry.name, *loaded) : loaded.status();
  };
  switch (entry.kind) {
    case EntryKind::table:
    case EntryKind::keyed_table: return add(file.embedding_bag(entry.name));
    case EntryKind::linear: return add(file.linear(entry.name));
    case EntryKind::conv2d: return add(file.conv2d(entry.name));
    case EntryKind::local_conv2d: return add(file.local_conv2d(entry.name));
    case EntryKind::batch_norm: return add(file.batch_norm(entry.name));
    case EntryKind::tensor: break;
  }
  return file.floats(entry.name).status();
}

using ModelAllocation = WithFolder;

TEST_F(ModelAllocation, AFailureInLoadingOrSavingIsAnErrorAndKeepsTheOldFile) {
  const std::string source = QUANTJIT_TEST_DATA "/version1.safetensors";
  const std::string target = path();
  const auto copy = [&] {
    const auto file = ModelFile::open(source);
    if (!file.ok()) return file.status();
    ModelWriter writer;
    for (const ModelEntry& entry : file->entries()) {
      if (Status status = copy_entry(*file, entry, writer); !status.ok()) return status;
    }
    return writer.save(target);
  };
  must(copy());
  const std::string whole = contents_of(target);
  EXPECT_GT(fail_each_allocation(copy, [&] { EXPECT_EQ(contents_of(target), whole); }), 1000U);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(path("")), {}), 1);
}

}  // namespace
}  // namespace quantjit::test
