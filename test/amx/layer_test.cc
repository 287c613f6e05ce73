// Layers on AMX in a process that also has signals, children and other users of the tiles. Their
// results are tested with those of all other instruction sets, in test/kernels.
#include <sys/time.h>

#include <csignal>
#include <thread>

#include <quantjit/linear.h>

#include "amx/tiles.h"
#include "server/process.h"
#include "support/fuzz.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

constexpr LinearShape kShape{300, 100};
constexpr std::size_t kRows = 70;

class Amx : public testing::Test {
 protected:
  void SetUp() override {
    if (std::ranges::count(available_isas(), Isa::avx512_vnni) == 0)
      GTEST_SKIP() << "the layers need AVX-512 too; scripts/test emulated runs them in Bochs";
  }

  Result<Linear> layer(const LinearOptions& options = {}) const {
    return Linear::create(kShape, weights_, {}, options);
  }

  std::vector<float> result(const Linear& plan, std::size_t rows = kRows,
                            Executor* executor = nullptr) const {
    std::vector<float> out(rows * kShape.outputs);
    must(plan.run(in_, rows, out, {.executor = executor}));
    return out;
  }

  bool is_right(const Linear& plan, Executor* executor = nullptr) const {
    return result(plan, kRows, executor) == expected_;
  }

  /// Loading a configuration clears the tiles, which gives away whether a call has used them.
  bool uses_tiles(const Linear& plan, std::size_t rows) const {
    EXPECT_TRUE(ask_for_tiles());
    const Shapes ours(1, 4, 1);
    std::int32_t mark = 7;
    publish(&mark);
    ours.load();
    _tile_loadd(0, &mark, 4);
    result(plan, rows);
    Shapes afterwards(2, 8, 2);
    afterwards.store();
    EXPECT_EQ(afterwards, ours);
    _tile_stored(0, &mark, 4);
    _tile_release();
    return mark != 7;
  }

 private:
  std::vector<float> weights_ = Random(1).gaussians(kShape.inputs * kShape.outputs);
  std::vector<float> in_ = Random(2).gaussians(kRows * kShape.inputs);
  std::vector<float> expected_ = result(must(layer({.isa = Isa::reference})));
};

// These two need a process that has not yet been granted the tiles, so CTest starts one for them.
using AmxAtFirst = Amx;

void set_small_signal_stack() {
  static std::array<char, 8192> memory;
  const stack_t stack{memory.data(), 0, memory.size()};
  ASSERT_EQ(sigaltstack(&stack, nullptr), 0);
}

TEST_F(AmxAtFirst, ARefusalGivesVnniAndSaysWhy) {
  EXPECT_TRUE(passes_in_child([&] {
    set_small_signal_stack();
    const Linear plan = must(layer());
    EXPECT_EQ(plan.isa(), Isa::avx512_vnni);
    EXPECT_NE(plan.isa_reason().find("small signal stack"), std::string::npos);
    EXPECT_TRUE(is_right(plan));
    EXPECT_TRUE(fails_with(layer({.isa = Isa::amx}), "refused", StatusCode::unsupported));
  }));
}

TEST_F(AmxAtFirst, OnlyAnIntegerLayerOnAmxAsksForTheTiles) {
  EXPECT_TRUE(passes_in_child([&] {
    EXPECT_EQ(must(layer({.weight_type = WeightType::float16})).isa(), Isa::amx);
    {
      const IsaVariable variable(Isa::avx512_vnni);
      EXPECT_TRUE(is_right(must(layer())));
    }
    set_small_signal_stack();
    EXPECT_FALSE(ask_for_tiles());
    EXPECT_EQ(must(layer()).isa(), Isa::avx512_vnni);
  }));
}

TEST_F(Amx, TakesEveryIntegerLayerButLeavesSmallBatchesToVnni) {
  for (const LinearOptions& options :
       {LinearOptions{},
        {.int8_mode = Int8Mode::fast},
        {.weight_type = WeightType::int4, .weight_group = 32},
        {.activation_group = 128, .weight_range = WeightRange::with_zero_points}}) {
    const Linear plan = must(layer(options));
    EXPECT_EQ(plan.isa(), Isa::amx);
    EXPECT_TRUE(uses_tiles(plan, 5));
    EXPECT_FALSE(uses_tiles(plan, 4));
  }
  EXPECT_FALSE(uses_tiles(must(layer({.isa = Isa::avx512_vnni})), kRows));
  EXPECT_LT(must(layer()).packed_size(), kShape.inputs * kShape.outputs * 5 / 4);
}

TEST_F(Amx, ReleasesTheTilesIfNobodyElseHadThem) {
  EXPECT_TRUE(is_right(must(layer())));
  Shapes afterwards(1, 4, 1);
  afterwards.store();
  EXPECT_EQ(afterwards.palette, 0);
}

TEST_F(Amx, RunsInOtherThreadsAndInAForkedChild) {
  const Linear plan = must(layer());
  std::thread([&] { EXPECT_TRUE(is_right(plan)); }).join();
  EXPECT_TRUE(is_right(plan, &default_pool()));
  EXPECT_TRUE(passes_in_child([&] { EXPECT_TRUE(is_right(plan, &default_pool())); }));
}

TEST_F(Amx, IsNotDisturbedBySignals) {
  static std::atomic<int> signals = 0;
  const Linear plan = must(layer());
  std::signal(SIGPROF, [](int) { ++signals; });
  const itimerval often{{0, 100}, {0, 100}};
  setitimer(ITIMER_PROF, &often, nullptr);
  while (signals < 20) ASSERT_TRUE(is_right(plan));
  const itimerval never{};
  setitimer(ITIMER_PROF, &never, nullptr);
}

}  // namespace
}  // namespace quantjit::test
