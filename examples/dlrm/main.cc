// Scores batches with a DLRM-DCNv2 from several request threads, and prints throughput and latency.
#include <CLI/CLI.hpp>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <future>
#include <random>

#include "model.h"

namespace dlrm {
namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

struct Settings {
  std::string path;
  std::string request_path;
  std::size_t random_rows = 0;
  std::size_t batch = 32;
  unsigned threads = 2;
  std::size_t requests = 500;
  bool huge_pages = false;
};

Request random_request(const Model& model, const std::vector<float>& lookups, std::size_t batch,
                       std::mt19937& engine) {
  Request request{batch, std::vector<float>(batch * model.dense_features()), {}, {}};
  for (float& value : request.dense) value = std::uniform_real_distribution<float>()(engine);
  for (std::size_t table = 0; table < model.tables().size(); ++table) {
    const auto length = static_cast<std::size_t>(std::clamp(lookups.at(table), 0.0F, 1e4F));
    const std::size_t rows = std::max<std::size_t>(model.tables()[table].table().spec().rows, 1);
    request.lengths.insert(request.lengths.end(), batch, static_cast<std::int64_t>(length));
    for (std::size_t i = 0; i < batch * length; ++i)
      request.indices.push_back(static_cast<std::int64_t>(engine() % rows));
  }
  return request;
}

struct Tally {
  std::vector<double> milliseconds;
  double score_sum = 0;
};

Tally serve(const Model& model, const std::vector<float>& lookups, const Settings& settings,
            unsigned seed) {
  std::mt19937 engine(seed);
  Workspace work;
  Tally tally;
  for (std::size_t i = 0; i < settings.requests; ++i) {
    const Request request = random_request(model, lookups, settings.batch, engine);
    const auto start = Clock::now();
    for (const float logit : model.score(request, work))
      tally.score_sum += 1 / (1 + std::exp(-logit));
    tally.milliseconds.push_back(Milliseconds(Clock::now() - start).count());
  }
  return tally;
}

void print_logits(const Model& model, const std::string& path) {
  const auto file = must(quantjit::ModelFile::open(path));
  Request request{0, must(file.floats("dense")), must(file.integers("lengths")),
                  must(file.integers("indices"))};
  request.batch = request.dense.size() / model.dense_features();
  if (request.batch == 0) return;
  Workspace work;
  for (const float logit : model.score(request, work)) std::printf("%.9g\n", logit);
}

void print_speed(const Model& model, const std::vector<float>& lookups, const Settings& settings) {
  const auto start = Clock::now();
  std::vector<std::future<Tally>> threads;
  for (unsigned seed = 0; seed < settings.threads; ++seed) {
    threads.push_back(std::async(std::launch::async,
                                 [&, seed] { return serve(model, lookups, settings, seed); }));
  }
  Tally all;
  for (auto& thread : threads) {
    const Tally tally = thread.get();
    all.milliseconds.insert(all.milliseconds.end(), tally.milliseconds.begin(),
                            tally.milliseconds.end());
    all.score_sum += tally.score_sum;
  }
  const double seconds = Milliseconds(Clock::now() - start).count() / 1000;
  std::vector<double>& times = all.milliseconds;
  std::sort(times.begin(), times.end());
  const auto samples = static_cast<double>(times.size() * settings.batch);
  std::printf(
      "%u threads, batches of %zu, %s: %.0f samples/s, p50 %.2f ms, p99 %.2f ms, mean score %.6f\n",
      settings.threads, settings.batch, std::string(isa_name(model.tables()[0].isa())).c_str(),
      samples / seconds, times[times.size() / 2], times[times.size() * 99 / 100],
      all.score_sum / samples);
}

void run(const Settings& settings) {
  if (settings.random_rows != 0) save_random_model(settings.path, settings.random_rows);
  const auto file = must(quantjit::ModelFile::open(settings.path));
  const Model model(file, {settings.huge_pages ? quantjit::TableMemory::huge_pages
                                               : quantjit::TableMemory::mapped});
  if (!settings.request_path.empty()) return print_logits(model, settings.request_path);
  const auto lookups = file.floats(kLookupCounts);
  print_speed(model, lookups.ok() ? *lookups : std::vector(model.tables().size(), 1.0F), settings);
}

}  // namespace
}  // namespace dlrm

int main(int argc, char** argv) {
  dlrm::Settings settings;
  CLI::App app("Scores random requests with a DLRM-DCNv2 from a model file.");
  app.option_defaults()->always_capture_default();
  app.add_option("FILE", settings.path, "The model file")->required();
  app.add_option("--make-random", settings.random_rows,
                 "First write a random model there, with at most this many rows per table");
  app.add_option("--score", settings.request_path,
                 "Instead print the logits for a safetensors file of dense, lengths and indices");
  app.add_option("--batch", settings.batch, "Samples per request")->check(CLI::Range(1, 100'000));
  app.add_option("--threads", settings.threads, "Request threads")->check(CLI::Range(1, 1024));
  app.add_option("--requests", settings.requests, "Requests per thread")
      ->check(CLI::Range(1, 100'000'000));
  app.add_flag("--huge-pages", settings.huge_pages, "Copy the tables to huge pages");
  CLI11_PARSE(app, argc, argv);
  try {
    dlrm::run(settings);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "dlrm: %s\n", error.what());
    return 1;
  }
}
