#include "support/fuzz.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <limits>
#include <string>

#include "base/cpu_facts.h"

namespace quantjit::test {
namespace {

std::string current_seed;

void report_crash(int signal) {
  [[maybe_unused]] const auto written = write(2, current_seed.data(), current_seed.size());
  std::signal(signal, SIG_DFL);
}

using SeededBody = std::function<void(Random&, std::size_t)>;

void run_seed(std::uint64_t seed, const SeededBody& body) {
  current_seed = "replay with QUANTJIT_FUZZ_SEED=" + std::to_string(seed) + "\n";
  SCOPED_TRACE(current_seed);
  Random random(seed);
  const CpuFacts real = cpu_facts();
  override_cpu_facts({.l1_bytes = random.pick<std::size_t>({512, 4096, 32 << 10}),
                      .l2_bytes = random.pick<std::size_t>({1, 16 << 10, 1 << 20}),
                      .miss_queue = random.pick({MissQueue::deep, MissQueue::shallow,
                                                 MissQueue::lossy, MissQueue::deeper_in_l2}),
                      .near_cache_factor = seed % 3 == 0 ? 4U : 1U,
                      .rows_ahead_in_cache = seed % 2 == 0 ? 12U : 24U,
                      .splits_wide_vectors = seed % 5 == 0,
                      .least_tile_rows = seed % 4 == 0 ? real.least_tile_rows : 1,
                      .least_tile_cost = 1});
  try {
    body(random, seed);
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  override_cpu_facts(real);
}

void run_seeds(std::uint64_t first, std::uint64_t end, const SeededBody& body) {
  const auto before = std::signal(SIGSEGV, report_crash);
  if (const char* chosen = std::getenv("QUANTJIT_FUZZ_SEED")) {
    run_seed(std::stoull(chosen), body);
  } else {
    for (std::uint64_t seed = first; seed < end && !testing::Test::HasFailure(); ++seed)
      run_seed(seed, body);
  }
  std::signal(SIGSEGV, before);
}

}  // namespace

std::uint64_t Random::bits() {  // SplitMix64
  std::uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
  mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
  return mixed ^ mixed >> 31;
}

float Random::gaussian() {  // The sum of six uniform numbers, which has a variance of one half.
  std::int64_t sum = 0;
  for (int i = 0; i < 2; ++i) {
    const std::uint64_t word = bits();
    for (int part = 0; part < 3; ++part)
      sum += static_cast<std::int64_t>(word >> 21 * part & 0x1fffff);
  }
  return static_cast<float>(sum - 3 * (std::int64_t{1} << 21)) * 0x1p-21F * 1.4142135F;
}

std::vector<float> Random::gaussians(std::size_t count) {
  std::vector<float> values(count);
  for (float& value : values) value = gaussian();
  return values;
}

float Random::awkward_float() {
  using Limits = std::numeric_limits<float>;
  const float magnitude =
      pick({0.0F, 0.0F, 0.5F, 257.0F, 2049.0F, 65504.0F, 65520.0F, 0x1p-24F, 0x1p-25F, 1e-40F,
            Limits::min(), 1e30F, Limits::max(), Limits::infinity(), Limits::quiet_NaN()});
  return one_in(2) ? magnitude : -magnitude;
}

OutputFormat Random::output_format() {
  OutputFormat format{any<FloatType>()};
  if (format.type == FloatType::float16 && one_in(2)) {
    format.scale_log2 = pick({-60, -20, -3, 0, 5, 14, 60});
    format.overflow = any<Overflow>();
  }
  return format;
}

Activation Random::activation() {
  return pick(
      {Activation{}, Activation{}, Activation::relu(), Activation{-0.5F, 6}, Activation{.max = 0}});
}

void for_each_seed(std::size_t cases, const std::function<void(Random&)>& body) {
  const char* scale = std::getenv("QUANTJIT_FUZZ_SCALE");
  const double count = static_cast<double>(cases) * (scale != nullptr ? std::stod(scale) : 1);
  run_seeds(0, std::max<std::uint64_t>(1, static_cast<std::uint64_t>(count)),
            [&](Random& random, std::size_t) { body(random); });
}

void for_each_size(std::size_t largest, const SeededBody& body) { run_seeds(1, largest + 1, body); }

}  // namespace quantjit::test
