// Google Benchmark's main, with a short table per group of cases in place of its console report.
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <map>

#include <quantjit/c_api.h>
#include <quantjit/isa.h>

#include "base/cpu_facts.h"
#include "support/compare.h"

namespace quantjit::bench {
namespace {

bool is_ratio(const std::string& counter) { return counter.starts_with("x "); }

/// The lines of /proc/cpuinfo that tell the first core's model, on x86 or on Arm.
std::string core_name() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  std::string name;
  for (std::string line; std::getline(cpuinfo, line) && !line.empty();) {
    const bool tells = line.starts_with("model") || line.starts_with("cpu family") ||
                       line.starts_with("CPU implementer") || line.starts_with("CPU part");
    std::erase(line, '\t');
    if (tells) name += (name.empty() ? "" : "; ") + line;
  }
  return name;
}

class TableReporter final : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context& /*context*/) override { return true; }

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      const std::string& name = run.run_name.function_name;
      const std::string group = name.substr(0, name.find('/'));
      if (groups_.empty() || std::find(groups_.begin(), groups_.end(), group) == groups_.end()) {
        groups_.push_back(group);
      }
      rows_[group].push_back(run);
    }
  }

  void Finalize() override {
    for (const std::string& group : groups_) print_table(group, rows_[group]);
    if (std::ranges::any_of(groups_, [&](const auto& group) { return has_fbgemm(rows_[group]); }))
      print_summary();
  }

 private:
  static constexpr const char* kAgainstFbgemm = "x FBGEMM";

  static bool has_fbgemm(const std::vector<Run>& rows) {
    return std::ranges::all_of(
        rows, [](const Run& row) { return row.counters.contains(kAgainstFbgemm); });
  }

  /// One block that says where it is from, to paste into a report.
  void print_summary() {
    const CpuFacts& cpu = cpu_facts();
    std::printf("\n```\nquantjit %s against FBGEMM on %s\n", qj_version(), core_name().c_str());
    std::printf("%s, %zu KB of L1, %zu KB of L2, pages of %ld KB\n",
                std::string(isa_name(must(default_isa()).isa)).c_str(), cpu.l1_bytes >> 10,
                cpu.l2_bytes >> 10, sysconf(_SC_PAGESIZE) >> 10);
    for (const std::string& group : groups_) {
      if (has_fbgemm(rows_[group])) print_mean_and_worst(group, rows_[group]);
    }
    std::printf("```\n");
  }

  static void print_mean_and_worst(const std::string& group, const std::vector<Run>& rows) {
    const auto speed = [](const Run& row) { return row.counters.at(kAgainstFbgemm).value; };
    double log_sum = 0;
    for (const Run& row : rows) log_sum += std::log(speed(row));
    const Run& worst = *std::ranges::min_element(rows, {}, speed);
    std::printf("%-38s mean %.2fx, worst %.2fx (%s)\n", group.c_str(),
                std::exp(log_sum / static_cast<double>(rows.size())), speed(worst),
                worst.run_name.function_name.substr(group.size() + 1).c_str());
  }

  static void print_table(const std::string& group, const std::vector<Run>& rows) {
    std::printf("\n%-38s", group.c_str());
    for (const auto& counter : rows[0].counters) std::printf(" %13s", counter.first.c_str());
    std::map<std::string, double> log_sums;
    for (const Run& row : rows) {
      std::printf("\n  %-36s", row.run_name.function_name.substr(group.size() + 1).c_str());
      for (const auto& [name, counter] : row.counters) {
        std::printf(" %13.2f", counter.value);
        log_sums[name] += std::log(counter.value);
      }
      std::printf("  %s", row.report_label.c_str());
    }
    if (rows.size() > 1 && is_ratio(log_sums.rbegin()->first)) {
      std::printf("\n  %-36s", "geometric mean");
      for (const auto& [name, sum] : log_sums) {
        is_ratio(name) ? std::printf(" %13.2f", std::exp(sum / static_cast<double>(rows.size())))
                       : std::printf(" %13s", "");
      }
    }
    std::printf("\n");
  }

  std::vector<std::string> groups_;
  std::map<std::string, std::vector<Run>> rows_;
};

}  // namespace
}  // namespace quantjit::bench

int main(int argc, char** argv) {
  using namespace quantjit::bench;
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  const quantjit::IsaChoice choice = must(quantjit::default_isa());
  const std::string isa(quantjit::isa_name(choice.isa));
  benchmark::AddCustomContext("isa", isa);
  std::printf("Instruction set: %s (%s). \"x NAME\" is quantjit's speed as a multiple of NAME's.\n",
              isa.c_str(), std::string(choice.reason).c_str());
  std::fflush(stdout);
  register_cases();
  TableReporter reporter;
  return benchmark::RunSpecifiedBenchmarks(&reporter) == 0 ? 1 : 0;
}
