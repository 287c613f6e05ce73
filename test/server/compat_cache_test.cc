// `Generate` on every request, as FBGEMM's callers use it.
#include <sys/mman.h>

#include <barrier>
#include <thread>

#include <quantjit/compat/fbgemm.h>

#include "server/process.h"
#include "support/expect.h"
#include "support/guarded_buffer.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

auto kernel_with_stride(std::size_t dim, std::size_t stride) {
  return fbgemm::GenerateEmbeddingSpMDMWithStrides<float, int>(static_cast<std::int64_t>(dim),
                                                               false, false, 16, false, true,
                                                               static_cast<std::int64_t>(stride));
}

/// Returns whether generated code did the work.
bool expect_second_row_at(std::size_t stride, std::size_t dim = 1) {
  const GuardedBuffer table = guarded_copy(std::vector<float>(dim, 3), Edge::back);
  std::vector<float> out(stride + dim);
  const auto kernel = kernel_with_stride(dim, stride);
  const bool was_generated = table.is_first_touched_by_generated_code([&] {
    kernel(2, 1, 1, table.as<const float>().data(), std::array{0}.data(),
           std::array{0, 0, 1}.data(), nullptr, out.data());
  });
  EXPECT_EQ(out.back(), 3) << "stride " << stride;
  return was_generated;
}

/// Asks for a kernel, and returns whether it had been kept before that.
bool is_kept(std::int64_t stride, std::int64_t dim = 1) {
  return fbgemm::detail::find_or_generate(
             {.block_size = dim, .output_stride = stride, .bit_rate = 32})
             .use_count() == 0;
}

TEST(CompatCache, KeepsTheFirstKernelsAndServesAnyNumber) {
  EXPECT_TRUE(passes_in_child([] {
    for (std::size_t stride = 1; stride < 3000; ++stride) expect_second_row_at(stride);
    EXPECT_TRUE(is_kept(500));
    EXPECT_FALSE(is_kept(2500));
    for (std::size_t stride = 1; stride < 3000; stride += 7) expect_second_row_at(stride);
  }));
}

TEST(CompatCache, ServesThreadsThatAskAtOnce) {
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([] {
      for (std::size_t stride = 1; stride <= 100; ++stride) {
        const float value = 3;
        std::vector<float> out(stride + 1);
        kernel_with_stride(1, stride)(2, 1, 1, &value, std::array{0}.data(),
                                      std::array{0, 0, 1}.data(), nullptr, out.data());
        EXPECT_EQ(out.back(), value);
      }
    });
  }
}

TEST(CompatCache, SpendsOneSlotOnAKernelThatManyThreadsMake) {
  EXPECT_TRUE(passes_in_child([] {
    // Each dimension needs new code, which takes long enough for several threads to miss.
    constexpr std::int64_t kRaced = 200;
    constexpr std::int64_t kSets = 900;
    constexpr std::size_t kThreads = 8;
    std::barrier start(kThreads);
    std::vector<std::jthread> threads(kThreads);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&start] {
        for (std::int64_t dim = 1; dim <= kRaced; ++dim) {
          start.arrive_and_wait();
          is_kept(dim, dim);
        }
      });
    }
    threads.clear();
    for (std::int64_t stride = kRaced + 1; stride <= kSets; ++stride) is_kept(stride);
    EXPECT_TRUE(is_kept(kRaced, kRaced));
    EXPECT_TRUE(is_kept(kSets));
  }));
}

TEST(CompatCache, ReadsTheIsaVariableOnceAndFollowsASandbox) {
  EXPECT_TRUE(passes_in_child([] {
    const bool generates = must(default_isa()).isa != Isa::reference;
    EXPECT_EQ(expect_second_row_at(1), generates);
    setenv("QUANTJIT_ISA", "reference", 1);
    EXPECT_EQ(expect_second_row_at(1234, 1234), generates);
    unsetenv("QUANTJIT_ISA");
    {
      const IsaVariable as_at_the_start(Isa::reference);
      EXPECT_FALSE(expect_second_row_at(1));
    }
    forbid_mappings(PROT_EXEC);
    EXPECT_EQ(expect_second_row_at(1), generates);
    EXPECT_FALSE(expect_second_row_at(4321, 4321));
  }));
}

}  // namespace
}  // namespace quantjit::test
