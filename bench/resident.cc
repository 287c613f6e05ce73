// Three workers start at once on a file of 1 GB that is not in the page cache.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <filesystem>
#include <fstream>

#include <quantjit/model_file.h>

#include "base/options.h"
#include "support/compare.h"
#include "support/data.h"
#include "support/lookup_case.h"
#include "threads/waiting.h"

namespace quantjit::bench {
namespace {

constexpr TableSpec kSpec{.rows = 14'000'000, .dim = 64};
constexpr std::size_t kWorkers = 3;

struct WorkerFigures {
  double first_over_median;
  double speed;  ///< As a multiple of that with `huge_pages`.
  double copies;
  double huge_share;
};

/// The workers load together. Then they take turns, since there may be fewer cores than workers.
struct Meeting {
  std::atomic<std::size_t> loaded;
  std::atomic<std::size_t> weighed;
  std::atomic<std::size_t> turn;
  std::array<WorkerFigures, kWorkers> figures;
};

class Requester {
 public:
  double time(const EmbeddingBag& bag) {
    for (std::int64_t& id : ids_) id = static_cast<std::int64_t>(random_below(kSpec.rows));
    const auto start = std::chrono::steady_clock::now();
    must(bag.run({ids_, lengths_}, out_));
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  double median_time(const EmbeddingBag& bag) {
    std::array<double, 51> times{};
    for (double& each : times) each = time(bag);
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

 private:
  std::vector<std::int64_t> ids_ = std::vector<std::int64_t>(kRanking.bags * kRanking.lookups);
  std::vector<std::int64_t> lengths_ = std::vector<std::int64_t>(kRanking.bags, kRanking.lookups);
  std::vector<float> out_ = std::vector<float>(kRanking.bags * kSpec.dim);
};

/// Memory that several processes map counts for each by its share.
double proportional_bytes() {
  std::ifstream file("/proc/self/smaps_rollup");
  std::string word;
  while (file >> word && word != "Pss:") {
  }
  double kilobytes = 0;
  file >> kilobytes;
  return 1024 * kilobytes;
}

void work(const std::string& path, TableMemory memory, std::size_t number, Meeting& meeting) {
  Requester requester;
  const EmbeddingBag bag = must(must(ModelFile::open(path)).embedding_bag("t", {memory}));
  const auto size = static_cast<double>(bag.table().packed().size());
  WorkerFigures& figures = meeting.figures[number];
  ++meeting.loaded;
  wait_until([&] { return meeting.loaded == kWorkers; });
  figures.copies = proportional_bytes() / size;
  ++meeting.weighed;
  wait_until([&] { return meeting.weighed == kWorkers && meeting.turn == number; });
  const double first = requester.time(bag);
  figures.first_over_median = first / requester.median_time(bag);
  const EmbeddingBag copy = must(EmbeddingBag::create(must(bag.table().clone()), bag.options()));
  std::array<double, 21> speeds{};
  for (double& speed : speeds) speed = requester.median_time(copy) / requester.median_time(bag);
  std::ranges::sort(speeds);
  figures.speed = speeds[speeds.size() / 2];
  figures.huge_share = static_cast<double>(must(bag.table().huge_page_bytes())) / size;
  ++meeting.turn;
}

void write_cold_file(const std::string& path) {
  ModelWriter writer;
  must(writer.add(
      "t", must(EmbeddingBag::create(make_table(kSpec), {.offsets = OffsetFormat::lengths}))));
  must(writer.save(path));
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
  close(descriptor);
}

void run_workers(const std::string& path, TableMemory memory, Meeting& meeting) {
  for (std::size_t number = 0; number < kWorkers; ++number) {
    const pid_t child = fork();
    check(child >= 0, "cannot start a worker");
    if (child != 0) continue;
    work(path, memory, number, meeting);
    _exit(0);
  }
  for (int status = 0; wait(&status) > 0;) check(status == 0, "a worker failed");
}

void start_workers(benchmark::State& state, TableMemory memory) {
  // The folder for temporary files may be in memory, where no file is ever cold.
  const std::string path = "quantjit-benchmark.safetensors";
  write_cold_file(path);
  void* shared =
      mmap(nullptr, sizeof(Meeting), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  check(shared != MAP_FAILED, "no shared memory");
  Meeting& meeting = *new (shared) Meeting{};
  run_workers(path, memory, meeting);
  std::filesystem::remove(path);
  while (state.KeepRunning()) state.SetIterationTime(1);
  const auto& all = meeting.figures;
  for (const WorkerFigures& figures : all) state.counters["copies"] += figures.copies;
  state.counters["first/median"] =
      std::ranges::max(all, {}, &WorkerFigures::first_over_median).first_over_median;
  state.counters["huge share"] = std::ranges::min(all, {}, &WorkerFigures::huge_share).huge_share;
  state.counters["x huge_pages"] = std::ranges::min(all, {}, &WorkerFigures::speed).speed;
  munmap(shared, sizeof(Meeting));
}

}  // namespace

void register_cases() {
  for (const TableMemory memory : enumerators<TableMemory>()) {
    if (memory == TableMemory::pinned) continue;  // It needs a GPU.
    add_case("three workers/" + std::string(spelling(memory)),
             [=](benchmark::State& state) { start_workers(state, memory); });
  }
}

}  // namespace quantjit::bench
