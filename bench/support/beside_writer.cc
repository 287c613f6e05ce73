#include "support/beside_writer.h"

#include <array>
#include <chrono>
#include <numeric>
#include <thread>

namespace quantjit::bench {
namespace {

using SteadyClock = std::chrono::steady_clock;

void time_requests(const std::function<void()>& run, const std::function<void()>& prepare,
                   std::vector<double>& times) {
  for (const auto end = SteadyClock::now() + std::chrono::milliseconds(100);
       SteadyClock::now() < end;) {
    prepare();
    times.push_back(seconds_of(run));
  }
}

}  // namespace

double seconds_of(const std::function<void()>& run) {
  const auto start = SteadyClock::now();
  run();
  return std::chrono::duration<double>(SteadyClock::now() - start).count();
}

void compare_beside_writer(benchmark::State& state, const Readers& readers,
                           const std::function<void()>& write, std::size_t rows) {
  std::size_t written = 0;
  const auto write_steadily = [&](const std::stop_token& stop) {
    for (auto due = SteadyClock::now(); !stop.stop_requested(); written += rows) {
      write();
      std::this_thread::sleep_until(due += std::chrono::microseconds(10 * rows));
    }
  };
  std::array<std::vector<double>, 2> times;
  double seconds = 0;
  while (state.KeepRunning()) {
    time_requests(readers.alone, readers.prepare, times[0]);
    seconds += seconds_of([&] {
      const std::jthread writer(write_steadily);
      time_requests(readers.beside_writer, readers.prepare, times[1]);
    });
    state.SetIterationTime(times[1].back());
  }
  for (std::vector<double>& series : times) std::ranges::sort(series);
  const auto mean = [](const auto& series) {
    return std::reduce(series.begin(), series.end()) / static_cast<double>(series.size());
  };
  const auto p99 = [](const auto& series) { return series[series.size() * 99 / 100]; };
  state.counters["rows/s"] = static_cast<double>(written) / seconds;
  state.counters["p99 ratio"] = p99(times[1]) / p99(times[0]);
  state.counters["x plain"] = mean(times[0]) / mean(times[1]);
}

}  // namespace quantjit::bench
