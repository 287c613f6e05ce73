// These tests run on cuda:0, which is a real GPU or the emulator's. Each compares it with the CPU.
#pragma once

#include <string>
#include <vector>

#include <quantjit/embedding.h>

#include "cuda/staging.h"
#include "support/embedding_case.h"
#include "support/expect.h"

namespace quantjit::test {

constexpr Device kGpu = Device::cuda();

bool is_emulated();
/// True on the emulator, and if QUANTJIT_FEW_GPU_CASES is set, as for compute-sanitizer.
bool is_slow();

/// Each new shape has to be compiled, so a slow GPU takes `few` cases, and any other four times as
/// many.
void for_each_gpu_seed(std::size_t few, const std::function<void(Random&)>& body);

/// Floats of any type in the host's memory, with `slack` more elements after them. Staged buffers
/// end on an aligned address, so slack changes their alignment.
class HostFloats {
 public:
  HostFloats(const std::vector<float>& values, FloatType type, std::size_t slack = 0);
  /// For results. It starts as a pattern that no kernel writes.
  HostFloats(std::size_t size, FloatType type, std::size_t slack = 0)
      : HostFloats(std::vector<float>(size, -77.0F), type, slack) {}

  FloatSpan view() { return {words_.data(), size_, type_}; }
  std::span<float> floats() { return {reinterpret_cast<float*>(words_.data()), size_}; }

 private:
  std::vector<std::uint32_t> words_;
  std::size_t size_;
  FloatType type_;
};

/// Gaussians, of which a few are extreme or not finite if `awkward`.
std::vector<float> draw_values(Random& random, std::size_t count, bool awkward);

struct LookupOutcome {
  Status status;
  HostFloats out;
  std::vector<std::size_t> skipped;  ///< For each table, and then for all.
};

/// Runs a collection of the cases' tables, or a bag if there is one, on the first case's request.
/// The outcome is that of the last of the calls. Before those, the plan gets some empty batches.
LookupOutcome run_lookups(std::span<const EmbeddingCase> tables, Device device, std::size_t calls,
                          std::size_t empty_calls = 0);
/// Expects the CPU's status, and if that is good, its bits and its counts. Returns the status.
Status expect_same_lookups(std::span<const EmbeddingCase> tables, std::size_t calls = 1,
                           std::size_t empty_calls = 0);

/// A stream of the test's own, and a CUDA graph of what a function queues on it.
class TestStream {
 public:
  TestStream();
  ~TestStream();
  TestStream(const TestStream&) = delete;
  TestStream& operator=(const TestStream&) = delete;

  CudaStream get() const { return stream_; }
  /// Returns how many operations the graph has.
  std::size_t capture(const std::function<void()>& queue);
  void replay() const;

 private:
  cuda::ContextScope scope_{cuda::Gpu::at(0)};
  CudaStream stream_ = nullptr;
  void* graph_ = nullptr;
};

}  // namespace quantjit::test
