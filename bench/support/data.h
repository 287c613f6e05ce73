// Data for the benchmarks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

#include "base/pages.h"

namespace quantjit::bench {

/// A xorshift generator: fast enough to fill gigabytes, and to draw indices between timed calls.
inline std::uint64_t random_bits() {
  static std::uint64_t state = 0x9e3779b97f4a7c15;
  state ^= state >> 12;
  state ^= state << 25;
  state ^= state >> 27;
  return state * 0x2545f4914f6cdd1d;
}

/// `limit` is below 2^32.
inline std::size_t random_below(std::size_t limit) { return (random_bits() >> 32) * limit >> 32; }

inline std::vector<float> gaussians(std::size_t count) {
  std::mt19937 engine(static_cast<std::uint32_t>(random_bits()));
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) value = normal(engine);
  return values;
}

/// Floats that start on a cache line, as a tensor library's would.
struct AlignedFloats {
  explicit AlignedFloats(std::size_t count)
      : memory(allocate_pages(count * sizeof(float))),
        values(reinterpret_cast<float*>(memory.get()), count) {}
  explicit AlignedFloats(const std::vector<float>& source) : AlignedFloats(source.size()) {
    std::copy(source.begin(), source.end(), values.begin());
  }

  std::shared_ptr<std::uint8_t> memory;
  std::span<float> values;
};

}  // namespace quantjit::bench
