// Devices, tables, files, graphs and the C API.
#include <cstdio>

#include <quantjit/c_api.h>
#include <quantjit/model_file.h>

#include "base/error.h"
#include "linear/stored.h"
#include "support.h"

namespace quantjit::test {
namespace {

/// A layer of every kind, small enough to be written out. Each takes 16 inputs for each sample.
class GpuModel : public testing::Test {
 protected:
  static constexpr std::size_t kBatch = 4;

  void TearDown() override { std::remove(path.c_str()); }

  void save_model(Device device) {
    Random random(1);
    const std::vector<float> weights = random.gaussians(256);
    const std::vector<float> ones(16, 1);
    ModelWriter writer;
    const EmbeddingTable table = must(EmbeddingTable::quantize(weights, {16, 16}));
    must(writer.add("bag", must(EmbeddingBag::create(
                               table, {.offsets = OffsetFormat::lengths, .device = device}))));
    must(writer.add("table", must(table.to(device))));
    must(writer.add("linear", must(Linear::create({16, 16}, weights, ones, {.device = device}))));
    must(writer.add("conv", must(Conv2d::create({16, 16}, weights, ones, {.device = device}))));
    must(writer.add(
        "local", must(LocalConv2d::create({16, 16}, {1, 1}, weights, ones, {.device = device}))));
    must(writer.add("norm", must(BatchNorm::create({ones, ones}, {.device = device}))));
    must(writer.save(path));
  }

  struct Model {
    Model(const ModelFile& file, const LoadOptions& how)
        : tables(must(
              EmbeddingBagCollection::create(std::array{must(file.embedding_bag("bag", how))}))),
          linear(must(file.linear("linear", how))),
          conv(must(file.conv2d("conv", how))),
          local(must(file.local_conv2d("local", how))),
          norm(must(file.batch_norm("norm", how))),
          pairs(must(DotInteraction::create({4, 4}, {.device = how.device}))),
          staged(how.device) {}

    void queue(CudaStream stream) const {
      const std::span<float> a = buffers.first(16 * kBatch);
      const std::span<float> b = buffers.last(16 * kBatch);
      must(tables.run({indices, lengths}, a, {.stream = stream, .status = &status}));
      must(linear.run(a, kBatch, b, {.scratch = scratch, .stream = stream}));
      must(conv.run(b, kBatch, {1, 1}, a, {.stream = stream}));
      must(local.run(a, kBatch, b, {.stream = stream}));
      must(norm.run(b, {kBatch}, b, {.stream = stream}));
      must(pairs.run(b, kBatch, a, {.stream = stream}));
    }

    std::vector<float> finish(CudaStream stream) {
      must(status.collect(stream));
      staged.finish();
      return results;
    }

    EmbeddingBagCollection tables;
    Linear linear;
    Conv2d conv;
    LocalConv2d local;
    BatchNorm norm;
    DotInteraction pairs;
    cuda::Staging staged;
    DeviceStatus status = must(DeviceStatus::create(kGpu));
    const std::vector<int> request = {3, 1, 4, 1, 5, 9, 2, 0, 3, 1};
    std::span<const int> indices = staged(std::span(request).first(6));
    std::span<const int> lengths = staged(std::span(request).last(4));
    std::vector<float> results = std::vector<float>(32 * kBatch);
    std::span<float> buffers = staged(results);
    std::span<std::byte> scratch = staged.scratch(linear.scratch_size(kBatch));
  };

  std::vector<float> run_saved(const LoadOptions& how) const {
    Model model(must(ModelFile::open(path)), how);
    model.queue(nullptr);
    return model.finish(nullptr);
  }

  const std::string path = testing::TempDir() + "gpu-model-" + std::to_string(getpid());
};

TEST_F(GpuModel, IsOneFileForEveryDevice) {
  save_model({});
  const std::vector<float> expected = run_saved({});
  save_model(kGpu);
  for (const Device device : {Device(), kGpu}) {
    for (const TableMemory memory : {TableMemory::mapped, TableMemory::pinned}) {
      const LoadOptions how{.memory = memory, .device = device};
      EXPECT_TRUE(same_bits(run_saved(how), expected));
      const EmbeddingTable table =
          must(must(ModelFile::open(path)).embedding_bag("bag", how)).table();
      EXPECT_EQ(table.is_pinned(), memory == TableMemory::pinned);
      EXPECT_EQ(table.device(), table.is_pinned() ? Device() : device);
    }
  }
}

// A capture fails if anything waits or allocates, and runs nothing until it is replayed.
TEST_F(GpuModel, IsCapturedInAGraph) {
  save_model({});
  Model model(must(ModelFile::open(path)), {.device = kGpu});
  std::optional<Linear> doomed =
      must(must(ModelFile::open(path)).linear("linear", {.device = kGpu}));
  TestStream stream;
  const std::size_t launches = stream.capture([&] {
    model.queue(stream.get());
    doomed.reset();
  });
  EXPECT_EQ(launches, 9U);  // A new plan makes two of them in case there is a huge bag.
  stream.replay();
  EXPECT_TRUE(same_bits(model.finish(stream.get()), run_saved({})));
}

TEST_F(GpuModel, RefusesTheHostsMemory) {
  save_model({});
  const Model model(must(ModelFile::open(path)), {.device = kGpu});
  std::vector<float> host(16);
  const std::span<float> a = model.buffers.first(16);
  const std::span<float> b = model.buffers.last(16);
  for (const auto& [in, out] :
       {std::pair<std::span<float>, std::span<float>>{host, b}, {a, host}}) {
    for (const Status& status : {model.linear.run(in, 1, out, {.scratch = model.scratch}),
                                 model.conv.run(in, 1, {1, 1}, out), model.local.run(in, 1, out),
                                 model.norm.run(in, {1}, out), model.pairs.run(in, 1, out)})
      EXPECT_TRUE(fails_with(status, "is in the host's memory, but the plan runs on cuda:0"));
  }
  EXPECT_TRUE(fails_with(model.linear.run(a, 1, b), "the scratch memory is too short"));
  EXPECT_TRUE(fails_with(
      model.linear.run(a, 1, b, {.scratch = model.scratch, .cross = CrossTerms{a, host}}),
      "x is in the host's"));
  const TestStream stream;
  EXPECT_TRUE(fails_with(on_device(model.linear, {}).run(a, 1, b, {.stream = stream.get()}),
                         "runs on the CPU"));
}

TEST(GpuTables, MoveBetweenDevicesUnlessTheyAreLive) {
  Random random(1);
  const EmbeddingTable table = must(EmbeddingTable::quantize(random.gaussians(40), {5, 8}));
  const EmbeddingTable moved = must(table.to(kGpu));
  EXPECT_EQ(must(moved.to(kGpu)).packed().data(), moved.packed().data());
  EXPECT_TRUE(std::ranges::equal(must(moved.clone()).packed(), table.packed()));
  EXPECT_TRUE(std::ranges::equal(must(moved.pin()).packed(), table.packed()));
  std::array<std::array<float, 40>, 2> values{};
  must(table.dequantize(values[0]));
  must(moved.dequantize(values[1]));
  EXPECT_EQ(values[0], values[1]);
  EXPECT_TRUE(fails_with(EmbeddingBag::create(moved),
                         "the table is on cuda:0, but the plan is for the CPU"));
  const std::array mixed = {must(EmbeddingBag::create(table)),
                            must(EmbeddingBag::create(table, {.device = kGpu}))};
  EXPECT_TRUE(
      fails_with(EmbeddingBagCollection::create(mixed), "differs from table 0 in its device"));
  EXPECT_TRUE(
      fails_with(LiveTable::create(moved), "live tables stay on the CPU", StatusCode::unsupported));
  EXPECT_TRUE(fails_with(EmbeddingBag::create(must(LiveTable::create(table)), {.device = kGpu}),
                         "a live table stays on the CPU", StatusCode::unsupported));
}

TEST(GpuDevices, ThatCannotServeAreRefused) {
  const int count = static_cast<int>(must(cuda_devices()).size());
  EXPECT_TRUE(fails_with(DeviceStatus::create(Device::cuda(count)),
                         "there is no cuda:", StatusCode::unsupported));
  EXPECT_TRUE(fails_with(DeviceStatus::create(Device::cuda(-1)), "index is -1"));
  EXPECT_TRUE(fails_with(guarded([] { cuda::allocate(cuda::Gpu::at(0), std::size_t{1} << 50); }),
                         "the GPU is out of memory", StatusCode::out_of_memory));
  if (!is_emulated()) return;
  EXPECT_TRUE(fails_with(DeviceStatus::create(Device::cuda(2)),
                         "capability 7.5, and quantjit needs 8.0", StatusCode::unsupported));
  std::vector<float> values(32);
  cuda::Staging other(Device::cuda(1));
  EXPECT_TRUE(fails_with(
      must(DotInteraction::create({4, 4}, {.device = kGpu})).run(other(values), 1, other(values)),
      "is on cuda:1, but the plan runs on cuda:0"));
}

TEST(GpuFromC, LooksUpAndCollectsAStatus) {
  constexpr qj_device kDevice{QJ_DEVICE_CUDA, 0};
  std::size_t count = 0;
  ASSERT_EQ(qj_cuda_device_count(&count, nullptr), QJ_OK);
  EXPECT_GE(count, 1U);
  const std::vector<float> rows = {1, 2, 3, 4};
  const std::vector<int> indices = {1, 5};
  std::vector<float> results(4);
  cuda::Staging staged(kGpu);
  const qj_table_spec spec{sizeof(spec), 2, 2, 0, QJ_ROWS_FLOAT32, 0};
  std::array<qj_table*, 3> tables{};
  ASSERT_EQ(
      qj_table_from_packed_on(kDevice, staged(rows).data(), 16, &spec, tables.data(), nullptr),
      QJ_OK);
  ASSERT_EQ(qj_table_pin(tables[0], &tables[1], nullptr), QJ_OK);
  ASSERT_EQ(qj_table_to(tables[1], kDevice, &tables[2], nullptr), QJ_OK);
  qj_embedding_bag_options options{};
  options.struct_size = sizeof(options);
  options.mode = QJ_POOL_NONE;
  options.device = kDevice;
  qj_embedding_bag* bag = nullptr;
  ASSERT_EQ(qj_embedding_bag_create(tables[2], &options, &bag, nullptr), QJ_OK);
  qj_device_status* status = nullptr;
  ASSERT_EQ(qj_device_status_create(kDevice, &status, nullptr), QJ_OK);
  const TestStream stream;
  qj_run_options how{};
  how.struct_size = sizeof(how);
  how.stream = stream.get();
  how.status = status;
  const qj_lookups lookups{{staged(indices).data(), 2, QJ_INT32}, {}, nullptr, 0};
  EXPECT_EQ(
      qj_embedding_bag_run(bag, &lookups, {staged(results).data(), 4, QJ_FLOAT32}, &how, nullptr),
      QJ_OK);
  qj_error error{};
  EXPECT_EQ(qj_device_status_collect(status, stream.get(), &error), QJ_BAD_INDEX);
  EXPECT_STREQ(error.message, "lookup 1: index 5 is outside [0, 2)");
  staged.finish();
  EXPECT_EQ(results, (std::vector<float>{3, 4, 0, 0}));
  qj_device_status_free(status);
  qj_embedding_bag_free(bag);
  for (qj_table* table : tables) qj_table_free(table);
}

}  // namespace
}  // namespace quantjit::test
