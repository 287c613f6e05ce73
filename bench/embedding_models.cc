// All the tables of a model in one call, against a loop of FBGEMM kernels on the same memory.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/compare.h"
#include "support/data.h"
#include "support/fbgemm_lookup.h"
#include "support/tables.h"
#include "support/touch.h"
#include "threads/parallel.h"

namespace quantjit::bench {
namespace {

using Sizes = std::vector<std::size_t>;

struct Model {
  std::string name;
  std::size_t dim;
  Sizes rows;
  Sizes lookups;  ///< Per bag.
};

std::vector<Model> models() {
  constexpr std::size_t kCap = 4'000'000;  // Five of DCNv2's tables have 40 million rows.
  return {{"RM1", 32, Sizes(8, 4'000'000), Sizes(8, 80)},
          {"RM2", 64, Sizes(32, 500'000), Sizes(32, 120)},
          {"RM3", 32, Sizes(10, 2'000'000), Sizes(10, 20)},
          {"DCNv2",
           128,
           {kCap, 39060, 17295, 7424, 20265, 3,  7122, 1543, 63,   kCap,   3067956, 405282, 10,
            2209, 11938, 155,   4,    976,   14, kCap, kCap, kCap, 590152, 12973,   108,    36},
           {3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1}}};
}

const std::vector<EmbeddingTable>& tables_of(const Model& model) {
  static std::string loaded;
  static std::vector<EmbeddingTable> tables;
  if (std::exchange(loaded, model.name) != model.name) {
    tables.clear();
    for (const std::size_t rows : model.rows)
      tables.push_back(make_table({.rows = rows, .dim = model.dim}));
  }
  return tables;
}

class ModelBench {
 public:
  ModelBench(const Model& model, std::size_t batch)
      : model_(model),
        batch_(batch),
        tables_(tables_of(model)),
        out_memory_(batch * width()),
        out_(out_memory_.values) {
    for (const std::size_t lookups : model.lookups) {
      for (std::size_t bag = 0; bag < batch; ++bag) {
        offsets_.push_back(offsets_.back() + static_cast<std::int32_t>(lookups));
      }
    }
    const auto count = static_cast<std::size_t>(offsets_.back());
    calls_.assign(std::max<std::size_t>(1, 100'000 / count), Indices(count));
  }

  void run_on_one_thread(benchmark::State& state) {
    const auto ours = through_collection(std::nullopt, nullptr);
    const auto peer = fastest_fbgemm();
    check_against_reference(ours, 0);
    if (peer) check_against_reference(peer, 1e-4);
    report(state,
           compare(state, ours, {{"FBGEMM", peer}, {"touch only", touch(best_window(), nullptr)}},
                   draw_));
  }

  void run_on_all_threads(benchmark::State& state) {
    const auto ours = through_collection(std::nullopt, &default_pool());
    check_against_reference(ours, 0);
    // A loaded server's pool is awake, but the pause between timed regions would put it to sleep.
    const auto prepare = [this] {
      draw_calls();
      default_pool().parallel_for(num_threads(), {[](void*, std::size_t) {}, nullptr});
    };
    const std::size_t window = best_window();
    report(state, compare(state, ours,
                          {{"one thread", through_collection(std::nullopt, nullptr)},
                           {"touch only", touch(window, &default_pool())},
                           {"one touching", touch(window, nullptr)}},
                          prepare));
    benchmark::UserCounters& counters = state.counters;
    counters["touch gain"] = counters["x one touching"] / counters["x touch only"];
    counters["share of touch gain"] = counters["x one thread"] / counters["touch gain"];
    counters.erase("x one touching");
    counters["threads"] = static_cast<double>(num_threads());
  }

 private:
  using Indices = std::vector<std::int32_t>;

  std::size_t width() const { return model_.dim * model_.rows.size(); }

  template <class Call>
  auto slice(Call& indices, std::size_t table) const {
    return std::span(indices.data() + offsets_[table * batch_], batch_ * model_.lookups[table]);
  }

  void draw_calls() {
    for (Indices& indices : calls_) {
      for (std::size_t table = 0; table < tables_.size(); ++table) {
        for (auto& index : slice(indices, table))
          index = static_cast<std::int32_t>(random_below(model_.rows[table]));
      }
    }
  }

  std::function<void()> through_collection(std::optional<Isa> isa, Executor* executor) const {
    std::vector<EmbeddingBag> bags;
    for (const EmbeddingTable& table : tables_) {
      bags.push_back(
          must(EmbeddingBag::create(table, {.offsets = OffsetFormat::starts_and_end, .isa = isa})));
    }
    return [this, executor, collection = must(EmbeddingBagCollection::create(bags))] {
      for (const Indices& indices : calls_)
        must(collection.run({indices, offsets_}, out_, {.executor = executor}));
    };
  }

  using FbgemmKernels = std::vector<FbgemmKernel<std::int32_t, float>>;

  std::function<void()> through_fbgemm(std::size_t first_table,
                                       const FbgemmKernels& kernels) const {
    return [this, first_table, kernels] {
      for (const Indices& call : calls_) {
        for (std::size_t table = first_table; table < first_table + kernels.size(); ++table) {
          const std::span indices = slice(call, table);
          kernels[table - first_table](
              static_cast<std::int64_t>(batch_), std::ssize(indices),
              static_cast<std::int64_t>(model_.rows[table]), tables_[table].packed().data(),
              indices.data(), &offsets_[table * batch_], nullptr, &out_[table * model_.dim]);
        }
      }
    };
  }

  /// The best of one distance for all tables, and of each table's own best. A table that is timed
  /// alone stays warmer than it will be among the others. It is empty in a build without peers.
  std::function<void()> fastest_fbgemm() const {
    if (!kHasFbgemm) return {};
    const auto at = [this](int distance) {
      return fbgemm_kernel<std::int32_t, float>(tables_[0].spec(), false, distance,
                                                static_cast<std::int64_t>(width()));
    };
    FbgemmKernels kernels;
    for (std::size_t table = 0; table < tables_.size(); ++table) {
      const auto alone = [&](int distance) { return through_fbgemm(table, {at(distance)}); };
      kernels.push_back(at(fastest(kFbgemmDistances, alone, draw_)));
    }
    std::vector candidates = {through_fbgemm(0, kernels)};
    for (const int distance : kFbgemmDistances)
      candidates.push_back(through_fbgemm(0, FbgemmKernels(tables_.size(), at(distance))));
    return candidates[index_of_fastest(candidates, draw_)];
  }

  /// Each thread takes an equal part of every table's lookups.
  std::function<void()> touch(std::size_t window, Executor* executor) const {
    const std::size_t parts = executor == nullptr ? 1 : num_threads();
    return [this, window, executor, parts] {
      for (const Indices& call : calls_) {
        parallel_for(executor, parts, [&](std::size_t part) {
          for (std::size_t table = 0; table < tables_.size(); ++table) {
            const std::span indices = slice(call, table);
            const std::size_t begin = indices.size() * part / parts;
            const std::size_t end = indices.size() * (part + 1) / parts;
            touch_rows(tables_[table], indices.subspan(begin, end - begin), window);
          }
        });
      }
    };
  }

  std::size_t best_window() const {
    return fastest(
        kTouchWindows, [this](std::size_t window) { return touch(window, nullptr); }, draw_);
  }

  void check_against_reference(const std::function<void()>& run, double tolerance) {
    draw_calls();
    through_collection(Isa::reference, nullptr)();
    check_result(run, out_, std::vector(out_.begin(), out_.end()), tolerance);
  }

  void report(benchmark::State& state, double nanoseconds) const {
    const double per_call = nanoseconds / static_cast<double>(calls_.size());
    state.counters["us/call"] = per_call / 1000;
    state.counters["ns/lookup"] = per_call / offsets_.back();
  }

  const Model& model_;
  std::size_t batch_;
  const std::vector<EmbeddingTable>& tables_;
  AlignedFloats out_memory_;
  std::span<float> out_;
  std::vector<std::int32_t> offsets_{0};
  std::vector<Indices> calls_;
  std::function<void()> draw_ = [this] { draw_calls(); };
};

}  // namespace

void register_cases() {
  for (const Model& model : models()) {
    for (const std::size_t batch : {1U, 32U, 256U}) {
      const std::string name = model.name + " batch=" + std::to_string(batch);
      add_case("models, one thread/" + name,
               [=](benchmark::State& state) { ModelBench(model, batch).run_on_one_thread(state); });
      add_case("models, all threads/" + name, [=](benchmark::State& state) {
        ModelBench(model, batch).run_on_all_threads(state);
      });
    }
  }
}

}  // namespace quantjit::bench
