// Makes a plan of each kind for each emulated GPU, so that CI can have the real NVRTC compile them.
#include <quantjit/model_file.h>

#include "support.h"

namespace quantjit::test {
namespace {

const std::vector<float> kOnes(std::size_t{1} << 15, 1);
std::span<const float> ones(std::size_t count) { return std::span(kOnes).first(count); }

TEST(GpuKernels, CompileForLookups) {
  std::vector<EmbeddingBag> bags;
  for (const auto& [format, mode] : {std::pair{RowFormat::int8_inline, Pooling::sum},
                                     {RowFormat::int4, Pooling::max},
                                     {RowFormat::float8_e4m3, Pooling::sum},
                                     {RowFormat::float16, Pooling::mean}}) {
    const TableSpec spec{1, format == RowFormat::int4 ? 45U : 64U, format};
    bags.push_back(must(EmbeddingBag::create(must(EmbeddingTable::quantize(ones(spec.dim), spec)),
                                             {.mode = mode, .device = kGpu})));
  }
  EXPECT_TRUE(EmbeddingBagCollection::create(bags).ok());
}

TEST(GpuKernels, CompileForSearches) {
  for (const TableSpec& spec :
       {TableSpec{1, 128}, {1, 45, RowFormat::int4}, {1, 64, RowFormat::float16}}) {
    const EmbeddingTable table = must(EmbeddingTable::quantize(ones(spec.dim), spec));
    EXPECT_EQ(TopK::create(table, {.device = kGpu}).status().message(), "");
  }
}

TEST(GpuKernels, CompileForLinearLayers) {
  for (const LinearOptions& options : {LinearOptions{.device = kGpu},
                                       {.device = Device::cuda(is_emulated() ? 1 : 0)},
                                       {.weight_group = 64,
                                       .activation_group = 32,
                                       .weight_range = WeightRange::with_zero_points,
                                       .device = kGpu},
                                       {.weight_type = WeightType::float16, .device = kGpu}})
    EXPECT_EQ(Linear::create({200, 100}, ones(20'000), {}, options).status().message(), "");
}

TEST(GpuKernels, CompileWithAnNvrtcBeforeVersion12_4) {
  setenv("QUANTJIT_EMULATE_NVRTC_12_3", "1", 1);
  for (const int index : {0, is_emulated() ? 1 : 0}) {
    const LinearOptions options{.device = Device::cuda(index)};
    EXPECT_EQ(Linear::create({200, 100}, ones(20'000), {}, options).status().message(), "");
  }
  unsetenv("QUANTJIT_EMULATE_NVRTC_12_3");
}

TEST(GpuKernels, CompileForTheOtherLayers) {
  const Conv2dShape shape{8, 16, {3, 3}};
  for (const Status& status :
       {Conv2d::create(shape, ones(1152), {}, {.device = kGpu}).status(),
        Conv2d::create(shape, ones(144), {}, {.groups = 8, .device = kGpu}).status(),
        LocalConv2d::create(shape, {3, 3}, ones(1152), {}, {.device = kGpu}).status(),
        BatchNormTraining::create(8, {.type = FloatType::bfloat16, .device = kGpu}).status(),
        DotInteraction::create({40, 7}, {.device = kGpu}).status()})
    EXPECT_EQ(status.message(), "");
}

}  // namespace
}  // namespace quantjit::test
