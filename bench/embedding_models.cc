// All the tables of a model in one call, against a loop of FBGEMM kernels on the same memory.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/compare.h"
#include "support/data.h"
#include "support/fbgemm_lookup.h"
#include "support/tables.h"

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
    const auto peer = through_fbgemm();
    check_against_reference(ours, 0);
    if (peer) check_against_reference(peer, 1e-4);
    report(state, compare(state, ours, {{"FBGEMM", peer}, {"touch only", touch()}},
                          [this] { draw_calls(); }));
  }

  void run_on_all_threads(benchmark::State& state) {
    const auto ours = through_collection(std::nullopt, &default_pool());
    check_against_reference(ours, 0);
    // A loaded server's pool is awake, but the pause between timed regions would put it to sleep.
    const auto prepare = [this] {
      draw_calls();
      default_pool().parallel_for(num_threads(), {[](void*, std::size_t) {}, nullptr});
    };
    report(state, compare(state, ours, {{"one thread", through_collection(std::nullopt, nullptr)}},
                          prepare));
    state.counters["threads"] = static_cast<double>(num_threads());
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

  template <class Visit>
  std::function<void()> for_each_table(Visit visit) const {
    return [this, visit] {
      for (const Indices& indices : calls_) {
        for (std::size_t table = 0; table < tables_.size(); ++table)
          visit(table, slice(indices, table));
      }
    };
  }

  std::function<void()> through_fbgemm() const {
    const auto kernel = fbgemm_kernel<std::int32_t, float>(tables_[0].spec(), false,
                                                           static_cast<std::int64_t>(width()));
    if (!kernel) return {};
    return for_each_table([this, kernel](std::size_t table, std::span<const std::int32_t> indices) {
      kernel(static_cast<std::int64_t>(batch_), std::ssize(indices),
             static_cast<std::int64_t>(model_.rows[table]), tables_[table].packed().data(),
             indices.data(), &offsets_[table * batch_], nullptr, &out_[table * model_.dim]);
    });
  }

  std::function<void()> touch() const {
    return for_each_table([this](std::size_t table, std::span<const std::int32_t> indices) {
      touch_rows(tables_[table], indices);
    });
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
