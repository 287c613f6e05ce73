// Shared plans, the default pool, and fork.
#include <atomic>
#include <chrono>
#include <latch>
#include <thread>

#include "server/process.h"
#include "support/fuzz.h"
#include "threads/cpu_budget.h"
#include "threads/parallel.h"

namespace quantjit::test {
namespace {

QUANTJIT_PER_OPERATOR(Threads);

/// How many CPUs the calling thread may run on.
std::size_t allowed_cpus() {
  cpu_set_t set;
  sched_getaffinity(0, sizeof(set), &set);
  return static_cast<std::size_t>(CPU_COUNT(&set));
}

/// Whether two of the pool's tasks run at the same time.
bool pool_runs_in_parallel() {
  struct Meeting {
    std::atomic<int> arrived = 0;
    std::atomic<bool> alone = false;
  } meeting;
  const auto meet = [](void* context, std::size_t /*index*/) {
    auto& [arrived, alone] = *static_cast<Meeting*>(context);
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
    for (++arrived; arrived < 2 && !alone; std::this_thread::yield()) {
      if (std::chrono::steady_clock::now() > deadline) alone = true;
    }
  };
  default_pool().parallel_for(2, {meet, &meeting});
  return !meeting.alone;
}

TEST(DefaultPool, RunsEachTaskOnceAtAnySize) {
  for (const char* name : {"QUANTJIT_NUM_THREADS", "OMP_NUM_THREADS"}) unsetenv(name);
  for (const std::size_t threads : {4U, 1U, 2U, 7U, 0U}) {
    must(set_num_threads(threads));
    const std::size_t expected =
        threads != 0 ? threads : std::min(allowed_cpus(), cpu_quota().value_or(kMaxThreads));
    EXPECT_EQ(num_threads(), expected);
    if (expected > 1) {
      EXPECT_TRUE(pool_runs_in_parallel());
    }
    for (std::size_t count = 0; count < 300; ++count) {
      std::vector<int> calls(count);
      default_pool().parallel_for(
          count, {[](void* data, std::size_t i) { ++static_cast<int*>(data)[i]; }, calls.data()});
      ASSERT_EQ(calls, std::vector<int>(count, 1));
    }
  }
  EXPECT_TRUE(fails_with(set_num_threads(1025), "thread count is 1025"));
}

TEST(DefaultPool, TasksRunInTheCallersFloatMode) {
  must(set_num_threads(2));
  ASSERT_TRUE(pool_runs_in_parallel());
  const std::uint64_t usual = float_mode();
  for (const std::uint64_t mode : {usual | kFlushToZero, usual}) {
    std::latch both(2);
    set_float_mode(mode);
    parallel_for(&default_pool(), 2, [&](std::size_t /*index*/) {
      both.arrive_and_wait();
      EXPECT_EQ(float_mode(), mode);
    });
  }
}

TEST(DefaultPool, WorkersMayUseAllCpusWhoeverStartsThem) {
  if (is_sanitized()) GTEST_SKIP() << "sanitizers do not survive a fork among threads";
  EXPECT_TRUE(passes_in_child([&, all = allowed_cpus()] {
    must(set_num_threads(2));
    std::jthread([&] {
      cpu_set_t one{};
      CPU_SET(static_cast<std::size_t>(sched_getcpu()), &one);
      sched_setaffinity(0, sizeof(one), &one);
      std::latch both(2);
      std::atomic<std::size_t> seen = 0;
      parallel_for(&default_pool(), 2, [&](std::size_t /*index*/) {
        both.arrive_and_wait();
        seen += allowed_cpus();
      });
      EXPECT_EQ(seen, 1 + all);
    }).join();
  }));
}

TEST_P(Threads, ShareAPlanAndThePool) {
  must(set_num_threads(3));
  const Job job = must(GetParam().make({.large = true}));
  BackwardsExecutor backwards;
  const std::vector<float> expected = job.result();
  EXPECT_TRUE(same_bits(job.result(&backwards), expected));
  EXPECT_GT(backwards.tasks, 1U);

  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      std::vector<float> out(job.out_size);
      for (int round = 0; round < 10; ++round) {
        EXPECT_FALSE(job.run_malformed(out, &default_pool()).ok());
        EXPECT_TRUE(same_bits(job.result(&default_pool()), expected));
      }
    });
  }
}

TEST_P(Threads, ParentAndChildGoOnAfterForkInABusyProcess) {
  if (is_sanitized()) GTEST_SKIP() << "sanitizers do not survive a fork among threads";
  must(set_num_threads(3));
  const Job old = must(GetParam().make({.large = true}));
  const std::vector<float> expected = old.result();
  const auto old_and_new_plans_work = [&](std::size_t shape) {
    EXPECT_TRUE(same_bits(old.result(&default_pool()), expected));
    EXPECT_TRUE(same_bits(must(GetParam().make({.shape = shape})).result(),
                          must(GetParam().make({.shape = shape, .isa = Isa::reference})).result()));
  };
  const std::jthread generator([](const std::stop_token& stop) {
    for (std::size_t shape = 0; !stop.stop_requested(); ++shape)
      must(GetParam().make({.shape = shape % 50'000}));
  });
  const std::jthread pool_user([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) old.result(&default_pool());
  });
  for (std::size_t round = 0; round < 20; ++round) {
    ASSERT_TRUE(passes_in_child([&] {
      EXPECT_TRUE(pool_runs_in_parallel());
      // Enough shapes to take the lock of every shard of the kernel cache.
      for (std::size_t shape = 0; shape < 20; ++shape) old_and_new_plans_work(60'000 + shape);
    }));
    old_and_new_plans_work(70'000 + round);
  }
}

}  // namespace
}  // namespace quantjit::test
