// Live tables among threads and across a fork.
#include <atomic>
#include <numeric>
#include <thread>

#include <quantjit/embedding.h>
#include <quantjit/live_table.h>

#include "rows/live/live_rows.h"
#include "server/process.h"

namespace quantjit::test {
namespace {

/// A table whose rows all hold the number of the update that wrote them.
class Versions : public testing::Test {
 protected:
  static constexpr std::size_t kRows = 5000;
  static constexpr std::size_t kDim = 8;

  Versions() { std::iota(all.begin(), all.end(), 0); }

  void write(int version) const {
    must(live.update(all, std::vector(kRows * kDim, static_cast<float>(version))));
  }

  // ThreadSanitizer sees the reference's reads.
  std::vector<float> read() const {
    std::vector<float> out(kRows * kDim);
    must(bag.run({all}, out));
    return out;
  }

  static bool is_uniform(const std::vector<float>& values) {
    return std::ranges::adjacent_find(values, std::not_equal_to()) == values.end();
  }

  std::vector<std::int32_t> all = std::vector<std::int32_t>(kRows);
  LiveTable live = must(LiveTable::create(must(EmbeddingTable::quantize(
      std::vector<float>(kRows * kDim), {kRows, kDim, RowFormat::float32}))));
  EmbeddingBag bag =
      must(EmbeddingBag::create(live, {.mode = Pooling::none, .isa = Isa::reference}));
};

std::jthread repeat(const std::function<void()>& step) {
  return std::jthread([step](const std::stop_token& stop) {
    while (!stop.stop_requested()) step();
  });
}

TEST_F(Versions, AnUpdateIsSeenOnceItHasReturnedHoweverBusyTheReaders) {
  std::atomic<int> returned = 0;
  const auto check = [&] {
    const auto least = static_cast<float>(returned);
    EXPECT_GE(std::ranges::min(read()), least);
  };
  const std::array readers = {repeat(check), repeat(check), repeat(check)};
  for (int version = 1; version <= 20; ++version) {
    write(version);
    returned = version;
  }
  EXPECT_EQ(read().back(), 20);
}

TEST_F(Versions, ACopyIsTakenBetweenUpdatesHoweverBusyTheWriters) {
  const std::array writers = {repeat([&] { write(1); }), repeat([&] { write(2); })};
  std::vector<float> values(kRows * kDim);
  for (int i = 0; i < 20; ++i) {
    must(live.table().dequantize(values));
    EXPECT_TRUE(is_uniform(values));
  }
}

TEST_F(Versions, AForkGetsAWholeCopyOfItsOwn) {
  if (is_sanitized()) GTEST_SKIP() << "a sanitizer's allocator may be locked in the child";
  int version = 0;
  const std::array threads = {repeat([&] { write(++version); }), repeat([&] { read(); }),
                              repeat([&] { read(); })};
  for (int i = 0; i < 10; ++i) {
    EXPECT_TRUE(passes_in_child([&] {
      EXPECT_TRUE(is_uniform(read()));
      write(-1);
      EXPECT_EQ(std::ranges::max(read()), -1);
    }));
    EXPECT_GE(std::ranges::min(read()), 0);
  }
}

TEST_F(Versions, AForkDoesNotWaitForASave) {
  if (is_sanitized()) GTEST_SKIP() << "a sanitizer's allocator may be locked in the child";
  const auto as_during_a_save = LiveRows::hold(live.table());
  EXPECT_TRUE(passes_in_child([&] {
    write(-1);
    EXPECT_EQ(std::ranges::max(read()), -1);
  }));
}

}  // namespace
}  // namespace quantjit::test
