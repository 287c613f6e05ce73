// Sizes at and past the stated limits, in a process with a cap on its memory.
#include <sys/mman.h>
#include <sys/resource.h>

#include <quantjit/model_file.h>

#include "server/process.h"

namespace quantjit::test {
namespace {

constexpr std::size_t kMega = std::size_t{1} << 20;

testing::AssertionResult passes_under_cap(std::size_t room, const std::function<void()>& body) {
  return passes_in_child([&] {
    const rlimit cap{memory_figure("VmSize") + room, RLIM_INFINITY};
    ASSERT_EQ(setrlimit(RLIMIT_AS, &cap), 0);
    body();
  });
}

/// Zeros that take no memory. They are never unmapped.
std::span<const float> untouched_zeros(std::size_t count) {
  void* zeros = mmap(nullptr, count * sizeof(float), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return {static_cast<const float*>(zeros), count};
}

TEST(Limits, SizesPastThemAreRefusedBeforeAnyLargeAllocation) {
  const std::array<float, 1> one = {1};
  EXPECT_TRUE(passes_under_cap(kMega, [&] {
    for (const std::size_t size : {16 * kMega + 1, kMega * kMega, SIZE_MAX / 2 + 1, SIZE_MAX}) {
      const std::string value = std::to_string(size);
      EXPECT_TRUE(fails_with(EmbeddingTable::quantize(one, {.rows = 1, .dim = size}), value));
      EXPECT_TRUE(fails_with(Linear::create({size, 1}, one), value));
      EXPECT_TRUE(fails_with(Linear::create({1, size}, one), value));
      EXPECT_TRUE(fails_with(BatchNormTraining::create(size), value));
      EXPECT_TRUE(fails_with(Conv2d::create({size, 1}, one), value));
      EXPECT_TRUE(fails_with(Conv2d::create({1, 1, {1, size}}, one), value));
      EXPECT_TRUE(fails_with(Conv2d::create({1, 1}, one, {}, {.padding = {size}}), value));
    }
  }));
}

TEST(Limits, ShapesLargerThanTheirDataAreRefusedBeforeAnyLargeAllocation) {
  const std::array<float, 1> one = {1};
  EXPECT_TRUE(passes_under_cap(kMega, [&] {
    EXPECT_TRUE(fails_with(EmbeddingTable::quantize(one, {kMega * kMega, 1}), "weights"));
    EXPECT_TRUE(fails_with(EmbeddingTable::quantize(one, {SIZE_MAX / 9 + 1, 1}), "too large"));
    EXPECT_TRUE(fails_with(Linear::create({16 * kMega, 16 * kMega}, one), "weights"));
    EXPECT_TRUE(fails_with(Linear::from_quantized({16 * kMega, 16 * kMega}, {{}, one}), "codes"));
    EXPECT_TRUE(fails_with(Conv2d::create({kMega, kMega, {65536, 65536}}, one), "too large"));
    EXPECT_TRUE(fails_with(LocalConv2d::create({1, 1}, {kMega, kMega}, one), "weights"));
  }));
}

TEST(Limits, WhatDoesNotFitUnderTheCapIsAnError) {
  const std::span<const float> zeros = untouched_zeros(16 * kMega);
  EXPECT_TRUE(passes_under_cap(4 * kMega, [&] {
    for (const Status& status : {EmbeddingTable::quantize(zeros, {16, kMega}).status(),
                                 Linear::create({4096, 4096}, zeros).status(),
                                 Conv2d::create({4096, 4096}, zeros).status(),
                                 LocalConv2d::create({64, 64}, {64, 64}, zeros).status(),
                                 BatchNorm::create({zeros, zeros}).status()}) {
      EXPECT_EQ(status.code(), StatusCode::out_of_memory) << status.message();
    }
    for (const Operator& op : operators()) must(op.make({})).result();
  }));
}

TEST(Limits, TheLargestSizesWork) {
  const std::span<const float> zeros = untouched_zeros(16 * kMega);
  std::vector<float> out(kMega, 1);
  const auto table = must(EmbeddingTable::quantize(zeros.first(kMega), {1, kMega}));
  must(must(EmbeddingBag::create(table)).run({std::array{0}, std::array{0}}, out));
  EXPECT_EQ(out.back(), 0);
  const std::array bias = {2.0F};
  must(must(Linear::create({16 * kMega, 1}, zeros, bias)).run(zeros, 1, out));
  must(must(Conv2d::create({kMega, 1}, zeros.first(kMega), bias))
           .run(zeros, 1, {1, 1}, std::span(out).subspan(1)));
  EXPECT_EQ(out[0] + out[1], 4);
  EXPECT_TRUE(BatchNormTraining::create(16 * kMega).ok());
}

}  // namespace
}  // namespace quantjit::test
