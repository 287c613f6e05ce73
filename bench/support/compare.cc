#include "support/compare.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <numeric>
#include <random>

namespace quantjit::bench {
namespace {

constexpr int kRounds = 41;
constexpr int kRoundsToChoose = 15;

double time_once(const std::function<void()>& run, const std::function<void()>& prepare) {
  if (prepare) prepare();
  const auto start = std::chrono::steady_clock::now();
  run();
  benchmark::ClobberMemory();
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

}  // namespace

double compare(benchmark::State& state, const std::function<void()>& ours,
               std::vector<Contender> rivals, const std::function<void()>& prepare, Warmth warmth) {
  std::erase_if(rivals, [](const Contender& rival) { return !rival.run; });
  rivals.push_back({"", ours});
  std::vector<std::size_t> order(rivals.size());
  std::iota(order.begin(), order.end(), 0);
  std::mt19937 shuffler(1);  // NOLINT(cert-msc*): the order need only vary
  for (const Contender& contender : rivals) time_once(contender.run, prepare);

  std::vector<std::vector<double>> times(rivals.size());
  while (state.KeepRunning()) {
    std::shuffle(order.begin(), order.end(), shuffler);
    for (const std::size_t i : order) {
      for (int run = 0; run < static_cast<int>(warmth); ++run) time_once(rivals[i].run, prepare);
      times[i].push_back(time_once(rivals[i].run, prepare));
    }
    state.SetIterationTime(times.back().back() * 1e-9);
  }
  for (std::size_t i = 0; i + 1 < rivals.size(); ++i) {
    std::transform(times[i].begin(), times[i].end(), times.back().begin(), times[i].begin(),
                   std::divides());
    state.counters["x " + rivals[i].name] = median(times[i]);
  }
  return median(times.back());
}

std::size_t index_of_fastest(std::span<const std::function<void()>> runs,
                             const std::function<void()>& prepare) {
  std::vector<std::vector<double>> shares(runs.size());
  for (int round = 0; round < kRoundsToChoose; ++round) {
    std::vector<double> times;
    for (const auto& run : runs) times.push_back(time_once(run, prepare));
    const double total = std::accumulate(times.begin(), times.end(), 0.0);
    for (std::size_t i = 0; i < times.size(); ++i) shares[i].push_back(times[i] / total);
  }
  return static_cast<std::size_t>(std::ranges::min_element(shares, {}, median) - shares.begin());
}

void compare_briefly(benchmark::State& state, const std::function<void()>& ours,
                     const Contender& rival, const std::function<void()>& prepare) {
  std::vector<double> ratios(5);
  for (double& ratio : ratios) {
    const double our_time = time_once(ours, prepare);
    ratio = time_once(rival.run, prepare) / our_time;
  }
  state.counters["x " + rival.name] = median(ratios);
}

std::function<void()> repeated(const std::function<void()>& run, std::size_t times) {
  if (!run) return {};
  return [run, times] {
    for (std::size_t i = 0; i < times; ++i) run();
  };
}

void check_result(const std::function<void()>& run, std::span<float> out,
                  std::span<const float> expected, double tolerance) {
  if (!run) return;
  std::ranges::fill(out, NAN);
  run();
  double squares = 0;
  for (std::size_t i = 0; i < expected.size(); ++i)
    squares += std::pow(out.last(expected.size())[i] - expected[i], 2);
  const double error = std::sqrt(squares / static_cast<double>(expected.size()));
  check(error <= tolerance, "a result differs from the reference by " + std::to_string(error) +
                                ", more than " + std::to_string(tolerance));
}

void add_case(const std::string& name, const std::function<void(benchmark::State&)>& body) {
  // NOLINTNEXTLINE(clang-analyzer-*): Google Benchmark owns what it registers
  benchmark::RegisterBenchmark(name.c_str(), body)->Iterations(kRounds)->UseManualTime();
}

void check(bool condition, const std::string& what) {
  if (condition) return;
  std::cerr << "benchmark failed: " << what << '\n';
  std::exit(1);
}

}  // namespace quantjit::bench
