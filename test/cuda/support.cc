#include "support.h"

#include "base/backend.h"
#include "cuda/driver.h"
#include "ref/floats.h"

namespace quantjit::test {
namespace {

template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  cuda::DriverFunction<Arguments...>(cuda::driver().library, name)(arguments...);
}

EmbeddingBag bag_of(const EmbeddingCase& table, Device device) {
  EmbeddingBagOptions options = with_device(table.options, device);
  options.row_map = table.row_map;
  options.isa = Isa::reference;
  EmbeddingBag bag = must(
      EmbeddingBag::create(must(EmbeddingTable::from_packed(table.table, table.spec)), options));
  EXPECT_EQ(bag.table().device(), device);
  return bag;
}

}  // namespace

bool is_emulated() { return must(cuda_devices())[0].name == "Emulated GPU"; }

bool is_slow() { return is_emulated() || std::getenv("QUANTJIT_FEW_GPU_CASES") != nullptr; }

void for_each_gpu_seed(std::size_t few, const std::function<void(Random&)>& body) {
  for_each_seed(is_slow() ? few : 4 * few, body);
}

HostFloats::HostFloats(const std::vector<float>& values, FloatType type, std::size_t slack)
    : words_(values.size() + slack), size_(values.size() + slack), type_(type) {
  for (std::size_t i = 0; i < values.size(); ++i)
    ref::store_float(words_.data(), type, i, values[i]);
}

std::vector<float> draw_values(Random& random, std::size_t count, bool awkward) {
  std::vector<float> values = random.gaussians(count);
  for (std::size_t i = 0; awkward && count != 0 && i < 4; ++i)
    values[random.between(0, count - 1)] = random.awkward_float();
  return values;
}

LookupOutcome run_lookups(std::span<const EmbeddingCase> tables, Device device, std::size_t calls,
                          std::size_t empty_calls) {
  const EmbeddingCase& request = tables[0];
  std::vector<EmbeddingBag> bags;
  std::size_t stride = request.out_gap;
  for (const EmbeddingCase& table : tables) {
    bags.push_back(bag_of(table, device));
    stride += table.spec.dim;
  }
  const std::size_t batch = request.out_rows() / tables.size();
  LookupOutcome outcome{
      {},
      {batch == 0 ? 0 : batch * stride - request.out_gap, request.options.output.type},
      std::vector<std::size_t>(tables.size() + 1)};
  const GuardedBuffer indices = guarded_indices(request.indices, request.index_type, Edge::back);
  const GuardedBuffer offsets = guarded_indices(request.offsets, request.offset_type, Edge::back);
  cuda::Staging staged(device);
  const Lookups lookups{staged(indices.indices(request.index_type)),
                        staged(offsets.indices(request.offset_type)), staged(request.weights)};
  static const DeviceStatus status = must(DeviceStatus::create(kGpu));
  const std::span<std::size_t> counts = staged(outcome.skipped);
  const LookupRunOptions options{stride,  nullptr, &counts.back(), counts.first(tables.size()),
                                 nullptr, &status};
  const FloatSpan out = staged(outcome.out.view());
  const auto run = [&](const auto& plan) {
    for (std::size_t call = 0; call < empty_calls; ++call)
      must(plan.run({}, out, {.out_stride = stride, .status = &status}));
    for (std::size_t call = 1; call < calls; ++call) {
      HostFloats unused = outcome.out;
      cuda::Staging earlier(device);
      must(plan.run(lookups, earlier(unused.view()), {.out_stride = stride, .status = &status}));
      must(status.collect(nullptr));
    }
    const Status queued = plan.run(lookups, out, options);
    return queued.ok() ? status.collect(nullptr) : queued;
  };
  outcome.status =
      bags.size() == 1 ? run(bags[0]) : run(must(EmbeddingBagCollection::create(bags)));
  staged.finish();
  return outcome;
}

Status expect_same_lookups(std::span<const EmbeddingCase> tables, std::size_t calls,
                           std::size_t empty_calls) {
  LookupOutcome expected = run_lookups(tables, {}, 1);
  LookupOutcome actual = run_lookups(tables, kGpu, calls, empty_calls);
  EXPECT_EQ(actual.status.code(), expected.status.code());
  EXPECT_EQ(actual.status.message(), expected.status.message());
  if (expected.status.ok()) {
    EXPECT_TRUE(same_bits(actual.out.view(), expected.out.view()));
    EXPECT_EQ(actual.skipped, expected.skipped);
  }
  return expected.status;
}

TestStream::TestStream() { call_driver("cuStreamCreate", &stream_, 1U); }
TestStream::~TestStream() { call_driver("cuStreamDestroy_v2", stream_); }

std::size_t TestStream::capture(const std::function<void()>& queue) {
  call_driver("cuStreamBeginCapture_v2", stream_, 0);
  queue();
  void* graph = nullptr;
  call_driver("cuStreamEndCapture", stream_, &graph);
  call_driver("cuGraphInstantiateWithFlags", &graph_, graph, std::uint64_t{0});
  std::size_t nodes = 0;
  call_driver("cuGraphGetNodes", graph, static_cast<void**>(nullptr), &nodes);
  return nodes;
}

void TestStream::replay() const {
  call_driver("cuGraphLaunch", graph_, stream_);
  cuda::driver().await_stream(stream_);
}

}  // namespace quantjit::test
