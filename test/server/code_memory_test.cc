// Generated code in a server: who may map it, how much of it there is, and how to see it.
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <latch>
#include <thread>

#include "jit/kernel_cache.h"
#include "linear/stored.h"
#include "server/process.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

QUANTJIT_PER_OPERATOR(CodeMemory);

Isa best_isa() { return available_isas().back(); }

jit::KernelPtr counted_kernel(const std::string& name, std::atomic<int>& generations) {
  return jit::find_or_generate(best_isa(), name, [&](jit::Emitter& e) {
    ++generations;
    std::this_thread::yield();
    e.ret(42);
    return e.finish();
  });
}

TEST(KernelCache, GeneratesOnceFor64Threads) {
  std::atomic<int> generations = 0;
  std::latch start(64);
  std::vector<std::jthread> threads(64);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      start.arrive_and_wait();
      EXPECT_EQ((*counted_kernel("contended", generations))(nullptr), 42U);
    });
  }
  threads.clear();
  EXPECT_EQ(generations, 1);
}

TEST(KernelCache, SharesWhatIsHeldAndFreesTheRest) {
  std::atomic<int> generations = 0;
  const jit::KernelPtr held = counted_kernel("held", generations);
  std::vector<std::weak_ptr<const jit::Kernel>> dropped;
  for (std::size_t i = 0; i < 8 * jit::kRetainedKernels; ++i) {
    dropped.push_back(counted_kernel("dropped" + std::to_string(i), generations));
  }
  EXPECT_EQ(counted_kernel("held", generations), held);
  std::erase_if(dropped, [](const auto& kernel) { return kernel.expired(); });
  EXPECT_LE(dropped.size(), jit::kRetainedKernels);
}

TEST(KernelCache, FreeingEveryOtherKernelAddsNoMappings) {
  std::atomic<int> generations = 0;
  std::vector<jit::KernelPtr> kernels(8000);
  for (std::size_t i = 0; i < kernels.size(); ++i)
    kernels[i] = counted_kernel("alternate" + std::to_string(i), generations);
  const std::size_t count = mappings().size();
  for (std::size_t i = 0; i < kernels.size(); i += 2) kernels[i].reset();
  EXPECT_LT(mappings().size(), count + 100);
  EXPECT_EQ((*kernels.back())(nullptr), 42U);
}

TEST_P(CodeMemory, IsNeverWritableAndExecutable) {
  EXPECT_TRUE(passes_in_child([] {
    const Isa expected = must(default_isa()).isa;
    forbid_mappings(PROT_WRITE | PROT_EXEC);
    const Job job = must(GetParam().make({.shape = 7001}));
    EXPECT_EQ(job.isa.isa, expected);
    job.result();
    for (const std::string& line : mappings())
      EXPECT_EQ(line.find(" rwx"), std::string::npos) << line;
  }));
}

TEST_P(CodeMemory, WhereRefusedThePlanRunsTheReferenceAndSaysSo) {
  constexpr std::size_t kNewShape = 777'777;
  const auto expected = must(GetParam().make({.shape = kNewShape, .isa = Isa::reference})).result();
  EXPECT_TRUE(passes_in_child([&, generated = best_isa()] {
    forbid_mappings(PROT_EXEC);
    const Job job = must(GetParam().make({.shape = kNewShape}));
    EXPECT_EQ(job.isa.isa, Isa::reference);
    EXPECT_EQ(job.isa.reason, "this process may not map executable memory");
    EXPECT_TRUE(same_bits(job.result(), expected));
    EXPECT_EQ(available_isas().size(), 1U);
    EXPECT_TRUE(fails_with(GetParam().make({.isa = generated}), "executable memory",
                           StatusCode::unsupported));
  }));
}

TEST_P(CodeMemory, AKnownShapeAsksForNoExecutableMemory) {
  const Job known = must(GetParam().make({}));
  EXPECT_TRUE(passes_in_child([&] {
    forbid_mappings(PROT_EXEC);
    const Job job = must(GetParam().make({}));
    EXPECT_FALSE(jit::was_code_refused());
    EXPECT_EQ(job.isa.isa, known.isa.isa);
    EXPECT_TRUE(same_bits(job.result(), known.result()));
  }));
}

TEST(FusedActivation, RunsTheReferenceWhereCodeIsRefusedLater) {
  // No other test has this output format, so the kernel with a ReLU is not in the cache.
  constexpr LinearShape kShape{.inputs = 1, .outputs = 40};
  const Linear plain = must(Linear::create(kShape, std::vector(kShape.outputs, -1.0F), {},
                                           {.output = {FloatType::float16, 37}}));
  EXPECT_TRUE(passes_in_child([&] {
    forbid_mappings(PROT_EXEC);
    const Linear fused = with_activation(plain, Activation::relu());
    EXPECT_EQ(fused.isa(), Isa::reference);
    std::vector<std::uint16_t> out(kShape.outputs, 1);
    must(fused.run(std::vector{1.0F}, 1, {out.data(), out.size(), FloatType::float16}));
    EXPECT_EQ(out, std::vector<std::uint16_t>(kShape.outputs, 0));
  }));
}

TEST_P(CodeMemory, StaysBoundedOver100000Shapes) {
  if (is_sanitized()) GTEST_SKIP() << "sanitizers hold on to freed memory";
  const auto churn = [](std::size_t begin, std::size_t end) {
    for (std::size_t shape = begin; shape < end; ++shape) must(GetParam().make({.shape = shape}));
  };
  churn(0, 2000);
  const std::size_t memory = memory_figure("VmRSS");
  const std::size_t count = mappings().size();
  churn(2000, 102'000);
  EXPECT_LT(memory_figure("VmRSS"), memory + (std::size_t{2} << 20));
  EXPECT_LT(mappings().size(), count + 2 * jit::kRetainedKernels);
}

TEST_P(CodeMemory, FollowsTheIsaVariable) {
  EXPECT_TRUE(passes_in_child([] {
    setenv("QUANTJIT_ISA", "reference", 1);
    EXPECT_EQ(must(GetParam().make({})).isa.isa, Isa::reference);
    EXPECT_EQ(must(GetParam().make({.isa = best_isa()})).isa.isa, best_isa());
    for (const Isa isa : unavailable_isas()) {
      setenv("QUANTJIT_ISA", std::string(isa_name(isa)).c_str(), 1);
      EXPECT_TRUE(fails_with(GetParam().make({}), "QUANTJIT_ISA names", StatusCode::unsupported));
    }
    setenv("QUANTJIT_ISA", "sse9", 1);
    EXPECT_TRUE(fails_with(GetParam().make({}), "QUANTJIT_ISA 'sse9' is unknown"));
  }));
}

TEST(Dump, WritesTheCodeAndNamesItForPerf) {
  EXPECT_TRUE(passes_in_child([] {
    const std::string pid = std::to_string(getpid());
    const std::filesystem::path directory = testing::TempDir() + "quantjit-dump-" + pid;
    std::filesystem::create_directory(directory);
    setenv("QUANTJIT_DUMP", directory.c_str(), 1);
    std::atomic<int> generations = 0;
    const jit::KernelPtr kernel = counted_kernel("dumped", generations);

    const std::string name = "dumped." + std::string(isa_name(best_isa()));
    const std::string map_path = "/tmp/perf-" + pid + ".map";
    std::uintptr_t address = 0;
    std::size_t size = 0;
    std::string symbol;
    std::ifstream(map_path) >> std::hex >> address >> size >> symbol;
    EXPECT_EQ(address, reinterpret_cast<std::uintptr_t>(kernel->address()));
    EXPECT_EQ(symbol, "quantjit." + name);
    std::ifstream file(directory / (name + ".bin"), std::ios::binary);
    EXPECT_EQ(std::string(std::istreambuf_iterator<char>(file), {}),
              std::string(static_cast<const char*>(kernel->address()), size));
    std::filesystem::remove_all(directory);
    std::filesystem::remove(map_path);
  }));
}

}  // namespace
}  // namespace quantjit::test
