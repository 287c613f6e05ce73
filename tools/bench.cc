// Times a file's tables and layers. They run in turn, as in a request, so that each finds the
// caches as the others left them.
#include <algorithm>
#include <chrono>
#include <cmath>

#include "base/checks.h"
#include "commands.h"
#include "output.h"
#include "workloads.h"

namespace quantjit::tool {
namespace {

using Clock = std::chrono::steady_clock;
using Times = std::vector<double>;  // In microseconds.

constexpr std::size_t kLeastRounds = 3;
constexpr std::size_t kMostRounds = 100'000;

/// Returns the times of each workload, and then those of whole rounds.
std::vector<Times> time_rounds(const std::vector<Workload>& workloads, double seconds) {
  std::vector<Times> times(workloads.size() + 1);
  for (const Workload& workload : workloads) workload.run();
  const auto deadline = Clock::now() + std::chrono::duration<double>(seconds);
  for (std::size_t round = 0;
       round < kLeastRounds || (round < kMostRounds && Clock::now() < deadline); ++round) {
    double total = 0;
    for (std::size_t i = 0; i < workloads.size(); ++i) {
      workloads[i].prepare();
      const auto start = Clock::now();
      workloads[i].run();
      times[i].push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
      total += times[i].back();
    }
    times.back().push_back(total);
  }
  return times;
}

/// Adds the figures to a row of the report, and returns the same as JSON.
model::Json summarize(Times times, std::size_t batch, std::vector<std::string>& row) {
  std::ranges::sort(times);
  const double median = std::max(times[times.size() / 2], 1e-3);
  const double p99 = times[times.size() * 99 / 100];
  const double rate = static_cast<double>(batch) / median * 1e6;
  const auto tenths = [](double value) {
    return concat(std::llround(10 * value) / 10, ".", std::llround(10 * value) % 10);
  };
  row.insert(row.end(), {tenths(median), tenths(p99), concat(std::llround(rate))});
  return {{"median_us", median}, {"p99_us", p99}, {"samples_per_second", rate}};
}

void add_memory(const EmbeddingTable& table, std::vector<std::string>& row, model::Json& entry) {
  const Result<std::size_t> resident = table.resident_bytes();
  const Result<std::size_t> huge = table.huge_page_bytes();
  entry["bytes"] = table.packed().size();
  row.push_back(size_text(table.packed().size()));
  for (const auto& [key, bytes] :
       {std::pair{"resident_bytes", &resident}, {"huge_page_bytes", &huge}}) {
    entry[key] = bytes->ok() ? model::Json(**bytes) : model::Json();
    row.push_back(bytes->ok() ? size_text(**bytes) : "unknown");
  }
}

}  // namespace

void bench(const BenchRequest& request, bool as_json) {
  require(request.seconds >= 0, "--seconds is not a number");
  const ModelFile file = unwrap(ModelFile::open(request.path));
  const std::vector<Workload> workloads = workloads_of(file, request);
  const std::vector<std::string> untimed = untimed_layers(file, workloads);
  const std::vector<Times> times = time_rounds(workloads, request.seconds);
  Rows rows = {
      {"name", "kind", "median us", "p99 us", "samples/s", "size", "resident", "on huge pages"}};
  model::Json entries = model::Json::array();
  for (std::size_t i = 0; i < workloads.size(); ++i) {
    rows.push_back({workloads[i].name, workloads[i].kind});
    model::Json entry = summarize(times[i], request.batch, rows.back());
    entry.update({{"name", workloads[i].name}, {"kind", workloads[i].kind}});
    if (const auto& table = workloads[i].table) add_memory(*table, rows.back(), entry);
    entries.push_back(std::move(entry));
  }
  rows.push_back({"total", ""});
  const model::Json total = summarize(times.back(), request.batch, rows.back());
  const std::string_view isa = isa_name(workloads[0].isa);
  if (as_json) {
    return print_json({{"isa", isa},
                       {"threads", num_threads()},
                       {"batch", request.batch},
                       {"lookups", request.lookups},
                       {"rounds", times.back().size()},
                       {"entries", entries},
                       {"not_timed", untimed},
                       {"total", total}});
  }
  for (std::vector<std::string>& row : rows) row.resize(rows[0].size());
  print_table(rows);
  if (!untimed.empty()) print_table({{"Not timed, and not in the total: " + comma_list(untimed)}});
  print_table({{concat("Batch ", request.batch, ", ", request.lookups,
                       " random lookups a sample in each table, ", isa,
                       ", threads: ", num_threads(), ", rounds: ", times.back().size(), ".")}});
}

}  // namespace quantjit::tool
