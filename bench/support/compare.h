// Paired timing. Absolute times on a shared machine swing widely; ratios within a round do not.
#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include <quantjit/status.h>

namespace quantjit::bench {

struct Contender {
  std::string name;
  std::function<void()> run;  ///< Empty for a peer that this build lacks.
};

/// How many untimed runs, each after a `prepare`, a contender gets before each timed one. It takes
/// many runs of random lookups to bring a large table's page entries back into the caches.
enum class Warmth { as_found = 0, warm = 1, settled = 8 };

/// Runs one round per benchmark iteration: each contender once, in a shuffled order, after an
/// untimed `prepare`. For each rival it sets the counter "x NAME" to the median of the rival's time
/// over ours. Returns our median time in nanoseconds.
double compare(benchmark::State& state, const std::function<void()>& ours,
               std::vector<Contender> rivals, const std::function<void()>& prepare = {},
               Warmth warmth = Warmth::as_found);

std::size_t index_of_fastest(std::span<const std::function<void()>> runs,
                             const std::function<void()>& prepare);

/// The setting at which a rival is fastest; `run_at` makes its run. The choice has rounds of its
/// own, because the least of several noisy times would flatter the rival.
template <class Settings, class RunAt>
auto fastest(const Settings& settings, const RunAt& run_at, const std::function<void()>& prepare) {
  std::vector<std::function<void()>> runs(settings.size());
  std::ranges::transform(settings, runs.begin(), run_at);
  return settings[index_of_fastest(runs, prepare)];
}

/// Sets the ratio, as `compare` does, for a rival too slow to take part in every round.
void compare_briefly(benchmark::State& state, const std::function<void()>& ours,
                     const Contender& rival, const std::function<void()>& prepare = {});

/// Empty if `run` is.
std::function<void()> repeated(const std::function<void()>& run, std::size_t times);

/// Unless `run` is empty, runs it and checks the end of `out` against `expected`. The tolerance is
/// on the root mean square of the difference.
void check_result(const std::function<void()>& run, std::span<float> out,
                  std::span<const float> expected, double tolerance);

/// Registers "group/case". The report has one table per group.
void add_case(const std::string& name, const std::function<void(benchmark::State&)>& body);

/// Defined by each benchmark program.
void register_cases();

/// These end the program, since a figure from a wrong or failed run is worthless.
void check(bool condition, const std::string& what);
inline void must(const Status& status) {
  if (!status.ok()) check(false, status.message());
}
template <class T>
T must(Result<T> result) {
  must(result.status());
  return *std::move(result);
}

}  // namespace quantjit::bench
