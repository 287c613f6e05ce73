// Google Benchmark's main, with a short table per group of cases in place of its console report.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>

#include <quantjit/isa.h>

#include "support/compare.h"

namespace quantjit::bench {
namespace {

bool is_ratio(const std::string& counter) { return counter.starts_with("x "); }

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
  }

 private:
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
