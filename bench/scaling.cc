// How time and the library's own memory grow when the work grows tenfold.
#include <malloc.h>

#include <quantjit/batch_norm.h>
#include <quantjit/conv2d.h>
#include <quantjit/linear.h>

#include "support/compare.h"
#include "support/data.h"
#include "support/tables.h"

namespace quantjit::bench {
namespace {

struct Workload {
  std::function<void()> run;
  std::size_t bytes;  ///< Of plans and scratch memory, without the caller's tables and tensors.
  std::function<void()> prepare = [] {};
};

/// Returns the plan, and adds what it holds on the heap to `bytes`. Its kernels already exist.
template <class Create>
auto measured(std::size_t& bytes, Create create) {
  const auto heap = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  const auto first = create();
  const std::size_t before = heap();
  auto plan = create();
  bytes += heap() - before;
  return plan;
}

std::shared_ptr<std::vector<float>> shared_floats(std::size_t count) {
  return std::make_shared<std::vector<float>>(gaussians(count));
}

/// The tables are slices of one that is far larger than the caches, however many there are.
Workload lookups(std::size_t batch, std::size_t length, std::size_t table_count) {
  constexpr std::size_t kDim = 64;
  const EmbeddingTable whole = shared_table({.rows = 8'000'000, .dim = kDim});
  const TableSpec spec{.rows = whole.spec().rows / table_count, .dim = kDim};
  std::size_t bytes = 0;
  const auto tables = measured(bytes, [&] {
    std::vector<EmbeddingBag> bags;
    for (std::size_t i = 0; i < table_count; ++i) {
      const auto rows = whole.packed().subspan(i * must(packed_size(spec)));
      bags.push_back(must(EmbeddingBag::create(must(EmbeddingTable::from_packed(rows, spec)),
                                               {.offsets = OffsetFormat::lengths})));
    }
    return must(EmbeddingBagCollection::create(bags));
  });
  const std::vector lengths(batch * table_count, static_cast<std::int32_t>(length));
  const auto indices = std::make_shared<std::vector<std::int32_t>>(lengths.size() * length);
  const auto draw = [=] {
    for (std::int32_t& index : *indices) index = static_cast<std::int32_t>(random_below(spec.rows));
  };
  const auto out = shared_floats(batch * tables.dim());
  return {[=] { must(tables.run({*indices, lengths}, *out)); }, bytes, draw};
}

Workload linear(std::size_t rows) {
  constexpr std::size_t kSize = 512;
  std::size_t bytes = 0;
  const Linear layer = measured(bytes, [] {
    return must(Linear::create({kSize, kSize}, gaussians(kSize * kSize)));
  });
  const auto scratch = std::make_shared<std::vector<std::byte>>(layer.scratch_size(rows));
  return {[=, in = gaussians(rows * kSize), out = shared_floats(rows * kSize)] {
            must(layer.run(in, rows, *out, {.scratch = *scratch}));
          },
          bytes + scratch->size()};
}

constexpr std::size_t kChannels = 64;
constexpr Size2d kImage = {56, 56};
constexpr std::size_t kPixels = kImage.height * kImage.width;

Workload batch_norm(std::size_t batch) {
  std::size_t bytes = 0;
  const auto layer = measured(bytes, [] { return must(BatchNormTraining::create(kChannels)); });
  return {[=, data = shared_floats(batch * kChannels * kPixels)] {
            must(layer.run(*data, {batch, kPixels}, *data));
          },
          bytes + layer.scratch_size()};
}

Workload convolution(std::size_t batch) {
  std::size_t bytes = 0;
  const Conv2d layer = measured(bytes, [] {
    return must(
        Conv2d::create({kChannels, kChannels, {3, 3}}, gaussians(9 * kChannels * kChannels)));
  });
  const std::size_t size = batch * kPixels * kChannels;
  return {[=, in = gaussians(size), out = shared_floats(size)] {
            must(layer.run(in, batch, kImage, *out));
          },
          bytes};
}

void add_scaling(const std::string& name, const std::function<Workload(std::size_t)>& make) {
  add_case("tenfold/" + name + " growth", [make](benchmark::State& state) {
    const Workload usual = make(1);
    const Workload tenfold = make(10);
    compare(state, usual.run, {{"time", tenfold.run}}, [&] {
      usual.prepare();
      tenfold.prepare();
    });
    state.counters["memory"] =
        static_cast<double>(tenfold.bytes) / static_cast<double>(usual.bytes);
    state.counters["time"] = state.counters.extract("x time").mapped();
  });
}

}  // namespace

void register_cases() {
  add_scaling("lookups, batch 256", [](std::size_t n) { return lookups(256 * n, 20, 26); });
  add_scaling("lookups, bags of 20", [](std::size_t n) { return lookups(256, 20 * n, 26); });
  add_scaling("lookups, 26 tables", [](std::size_t n) { return lookups(256, 20, 26 * n); });
  add_scaling("linear, batch 256", [](std::size_t n) { return linear(256 * n); });
  add_scaling("batch norm training, batch 32", [](std::size_t n) { return batch_norm(32 * n); });
  add_scaling("convolution, batch 8", [](std::size_t n) { return convolution(8 * n); });
}

}  // namespace quantjit::bench
