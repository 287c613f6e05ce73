// Seeded random cases.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <vector>

#include <quantjit/executor.h>
#include <quantjit/types.h>

#include "base/options.h"
#include "support/guarded_buffer.h"

namespace quantjit::test {

/// The same numbers on every platform, so a seed that fails under an emulator fails anywhere.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t bits();
  /// Both ends included.
  std::size_t between(std::size_t low, std::size_t high) { return low + bits() % (high - low + 1); }
  bool one_in(std::size_t n) { return bits() % n == 0; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return std::data(choices)[bits() % choices.size()];
  }
  /// Any enumerator that base/options.h lists, so a new one is drawn without a change here.
  template <class Enum>
  Enum any() {
    return enumerators<Enum>()[bits() % kSpellings<Enum>.size()];
  }
  Edge edge() { return pick({Edge::front, Edge::back}); }

  /// Close to a unit Gaussian.
  float gaussian();
  std::vector<float> gaussians(std::size_t count);
  /// A zero of either sign, a tie, a subnormal, a huge value, an infinity or a NaN.
  float awkward_float();
  /// Any type; for fp16, sometimes with a scale or saturation.
  OutputFormat output_format();
  Activation activation();

 private:
  std::uint64_t state_;
};

/// Runs `body` on `cases` seeds and names the seed on a failure, a crash included. The seed
/// also picks the cache sizes that plans are tuned for.
/// QUANTJIT_FUZZ_SCALE multiplies the count, and QUANTJIT_FUZZ_SEED runs that one seed alone.
void for_each_seed(std::size_t cases, const std::function<void(Random&)>& body);
/// Like for_each_seed, with the sizes from 1 to `largest` as seeds. QUANTJIT_FUZZ_SCALE leaves none
/// out, so the emulated instruction sets meet every size too.
void for_each_size(std::size_t largest, const std::function<void(Random&, std::size_t)>& body);

/// Runs tasks last to first on the calling thread, and counts them.
class BackwardsExecutor final : public Executor {
 public:
  void parallel_for(std::size_t count, Task task) override {
    tasks += count;
    while (count-- > 0) task(count);
  }

  std::size_t tasks = 0;
};

}  // namespace quantjit::test
