// The compatibility header on its own. test/parity compares it with the real FBGEMM.
#include <quantjit/compat/fbgemm.h>

#include <cmath>

#include "embedding/kernel/lookahead.h"
#include "embedding/kernel/lookup_kernel.h"
#include "support/embedding_case.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

using Floats = std::vector<float>;
using Int32s = std::vector<std::int32_t>;

QUANTJIT_PER_ISA(CompatOrder, generated_only(tested_base_isas()));

TEST_P(CompatOrder, EqualsTheReference) {
  for_each_seed(200, [&](Random& random) {
    const std::size_t dim = draw_dim(random);
    EmbeddingCase request(random, dim, random.one_in(3));
    request.options = {.mode = random.pick({Pooling::sum, Pooling::mean}),
                       .pruning = Pruning::minus_one};
    request.row_map.clear();
    request.draw_bags(random, 1, 70);
    LookupSpec spec{.rules = {.row = ref::geometry_of(request.spec),
                              .mode = request.options.mode,
                              .prunes_minus_one = true,
                              .order = ref::SumOrder::fbgemm},
                    .index_type = IndexType::int64};
    if (request.weighted) spec.weights = WeightFormat::per_lookup;
    spec.lookahead = choose_lookahead(spec.rules.row, Residence::memory, 0);
    const auto pool = [&](Isa isa) {
      Floats out(dim);
      const LookupArgs args{
          .table = {.data = request.table.data(), .index_limit = request.spec.rows},
          .indices = request.indices.data(),
          .weights = request.weights.data(),
          .end = request.indices.size(),
          .bound_size = 4,
          .out = out.data()};
      EXPECT_EQ(engine_for(backend_of(isa), spec)->run(args), 0U);
      return out;
    };
    EXPECT_TRUE(same_bits(pool(GetParam()), pool(Isa::reference)));
  });
}

TEST(Compat, LooksUpInASliceOfTheOffsets) {
  const Floats table = {1, 2, 10, 20, 100, 200};
  const auto kernel = fbgemm::GenerateEmbeddingSpMDM<float, std::int32_t>(2, true, false);
  Floats out(4);
  EXPECT_TRUE(kernel(2, 3, 3, table.data(), Int32s{0, 1, 2}.data(), Int32s{7, 9, 10}.data(),
                     Floats{1, 2, 3}.data(), out.data()));
  EXPECT_EQ(out, (Floats{21, 42, 300, 600}));
}

TEST(Compat, LooksUpInASliceThatStartsBeyondAnyAddress) {
  const Floats table = {1, 2, 10, 20};
  const std::array<std::int64_t, 2> offsets = {std::int64_t{1} << 47, (std::int64_t{1} << 47) + 2};
  const auto kernel =
      fbgemm::GenerateEmbeddingSpMDM<float, std::int32_t, std::int64_t>(2, true, false);
  Floats out(2);
  const auto run = [&](const Int32s& indices) {
    return kernel(1, 2, 2, table.data(), indices.data(), offsets.data(), Floats{1, 2}.data(),
                  out.data());
  };
  EXPECT_TRUE(run({0, 1}));
  EXPECT_EQ(out, (Floats{21, 42}));
  EXPECT_FALSE(run({0, 2}));
  EXPECT_TRUE(fails_with(fbgemm::last_error(), "bag 0: index 2", StatusCode::bad_index));
}

TEST(Compat, SaysWhyAKernelReturnedFalse) {
  const std::vector<std::uint8_t> table(30);
  Floats out(4);
  const auto run = [&](const auto& kernel, const Int32s& indices, const Int32s& offsets) {
    const bool ok = kernel(std::ssize(offsets) - 1, std::ssize(indices), 3, table.data(),
                           indices.data(), offsets.data(), nullptr, out.data());
    return ok ? Status() : fbgemm::last_error();
  };
  const auto plain = fbgemm::GenerateEmbeddingSpMDM<std::uint8_t, std::int32_t>(2, false, false);
  EXPECT_TRUE(fails_with(run(plain, {0, 3}, {0, 1, 2}), "bag 1: index 3", StatusCode::bad_index));
  EXPECT_TRUE(fails_with(run(plain, {0, 1}, {0, 3, 2}), "bag 0: its end"));
  EXPECT_TRUE(fails_with(run(plain, {0, 1}, {0, 1}), "cover 1 of the 2"));
  EXPECT_TRUE(fails_with(run(plain, {0, 1}, {100, 101}), "cover 1 of the 2"));
  EXPECT_TRUE(fails_with(run(plain, {0}, {-1, 0}), "first offset is negative"));
  EXPECT_TRUE(fails_with(
      run(fbgemm::GenerateEmbeddingSpMDM<std::uint8_t, std::int32_t>(2, true, false), {0}, {0, 1}),
      "weights is null"));
  EXPECT_TRUE(fails_with(
      run(fbgemm::GenerateEmbeddingSpMDMNBit<std::int32_t>(3, 2, false, false), {0}, {0, 1}),
      "bit_rate is 3"));
}

TEST(Compat, RoundsBfloat16ToNearestEven) {
  const auto kernel =
      fbgemm::GenerateEmbeddingSpMDM<float, std::int32_t, std::int32_t, std::uint16_t>(
          1, false, false, 16, false, true, true);
  std::uint16_t out = 0;
  EXPECT_TRUE(
      kernel(1, 1, 1, Floats{257}.data(), Int32s{0}.data(), Int32s{0, 1}.data(), nullptr, &out));
  EXPECT_EQ(out, 0x4380);
}

TEST(Compat, TakesTheTypeBfloat16AtItsWord) {
  const Floats one = {1, 1};
  std::array<std::uint8_t, 10> row{};
  std::array<fbgemm::bfloat16, 2> out{};
  const auto expect_ones = [&] {
    EXPECT_EQ(std::exchange(out, {}), (decltype(out){0x3f80, 0x3f80}));
  };
  const std::array<fbgemm::bfloat16, 2> source = {0x3f80, 0x3f80};
  fbgemm::FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(4, source.data(), 1, 2, row.data());
  fbgemm::FusedNBitRowwiseQuantizedSBHalfToFloatOrHalf(4, row.data(), 1, 5, out.data());
  expect_ones();
  fbgemm::FloatOrHalfToFused8BitRowwiseQuantizedSBFloat(one.data(), 1, 2, row.data());
  fbgemm::Fused8BitRowwiseQuantizedSBFloatToFloatOrHalf<fbgemm::bfloat16>(row.data(), 1, 10,
                                                                          out.data());
  expect_ones();
  fbgemm::Fused8BitRowwiseQuantizedSBFloatToFloatOrHalfRef(row.data(), 1, 10, out.data());
  expect_ones();
  const Int32s index = {0};
  const Int32s offsets = {0, 1};
  fbgemm::GenerateEmbeddingSpMDM<std::uint8_t, int, int, fbgemm::bfloat16>(2, false, false)(
      1, 1, 1, row.data(), index.data(), offsets.data(), nullptr, out.data());
  expect_ones();
  Floats values(2);
  fbgemm::GenerateEmbeddingSpMDM<fbgemm::bfloat16, int>(2, false, false)(
      1, 1, 1, source.data(), index.data(), offsets.data(), nullptr, values.data());
  EXPECT_EQ(std::exchange(values, Floats(2)), one);
  fbgemm::GenerateEmbeddingSpMDMRowWiseSparse<fbgemm::bfloat16, int>(2, false, false)(
      1, 1, 1, source.data(), index.data(), offsets.data(), nullptr, values.data(), index.data());
  EXPECT_EQ(values, one);
}

TEST(Compat, KeepsTheKernelTypesOfFbgemm) {
  using Plain = std::function<bool(std::int64_t, std::int64_t, std::int64_t, const std::uint16_t*,
                                   const int*, const int*, const float*, std::uint16_t*)>;
  using Signature =
      fbgemm::EmbeddingSpMDMKernelSignature<fbgemm::float16, int, int, fbgemm::float16>;
  static_assert(std::is_same_v<Signature::Type, Plain>);
  const auto kernel = fbgemm::GenerateEmbeddingSpMDM<std::uint16_t, int, int, std::uint16_t>(
      1, false, false, 16, false, true, true, true);
  static_assert(std::is_same_v<decltype(kernel), const Plain>);
  const std::uint16_t one = 0x3f80;
  std::uint16_t out = 0;
  EXPECT_TRUE(kernel(1, 1, 1, &one, Int32s{0}.data(), Int32s{0, 1}.data(), nullptr, &out));
  EXPECT_EQ(out, one);
}

TEST(Compat, RefTakesTheFirstZeroAsTheMinimum) {
  const auto bias_is_negative = [](const Floats& row) {
    std::array<std::uint8_t, 11> packed{};
    must(fbgemm::FloatOrHalfToFused8BitRowwiseQuantizedSBFloatRef(row.data(), 1, 3, packed.data())
             .status);
    return packed.back() == 0x80;
  };
  EXPECT_TRUE(bias_is_negative({-0.0F, 0.0F, 1}));
  EXPECT_FALSE(bias_is_negative({0.0F, -0.0F, 1}));
}

TEST(Compat, RefRoundsTheProductBeforeItAddsTheBias) {
  // The code is 255, the scale 1 + 2^-23, and the bias -255.
  const std::array<std::uint8_t, 9> row = {255, 1, 0, 0x80, 0x3f, 0, 0, 0x7f, 0xc3};
  float value = 0;
  must(fbgemm::Fused8BitRowwiseQuantizedSBFloatToFloatOrHalfRef(row.data(), 1, 9, &value).status);
  EXPECT_EQ(value, 256 * 0x1p-23F);
  must(fbgemm::Fused8BitRowwiseQuantizedSBFloatToFloatOrHalf(row.data(), 1, 9, &value).status);
  EXPECT_EQ(value, 255 * 0x1p-23F);
}

TEST(Compat, RemapsIntoBuffersOfExactlyTheKeptSize) {
  const GuardedBuffer indices = guarded_copy(Int32s{9, 0, 1, 2, 3, 1}, Edge::back);
  const GuardedBuffer mapping = guarded_copy(Int32s{5, -1, 7, 0}, Edge::back);
  const GuardedBuffer kept(3 * sizeof(std::int32_t), Edge::back);
  const GuardedBuffer weights(3 * sizeof(float), Edge::back);
  Int32s offsets(4);
  const auto remap = [&](const std::int32_t* given, const Int32s& bounds) {
    return fbgemm::compressed_indices_remap(4, given, mapping.as<const std::int32_t>().data(),
                                            bounds.data(), Floats{0, 1, 2, 3, 4, 5}.data(),
                                            kept.as<std::int32_t>().data(), offsets.data(),
                                            weights.as<float>().data())
        .status;
  };
  must(remap(indices.as<const std::int32_t>().data(), {1, 3, 3, 6}));
  EXPECT_TRUE(std::ranges::equal(kept.as<std::int32_t>(), Int32s{5, 7, 0}));
  EXPECT_TRUE(same_bits(weights.as<float>(), Floats{1, 3, 4}));
  EXPECT_EQ(offsets, (Int32s{0, 1, 1, 3}));
  EXPECT_TRUE(fails_with(remap(Int32s{0, -7}.data(), {0, 1, 1, 2}), "bag 2: index -7",
                         StatusCode::bad_index));
  EXPECT_EQ(offsets, Int32s(4, -1));
  EXPECT_TRUE(fails_with(remap(Int32s{0, 0}.data(), {0, 2, 1, 2}), "bag 1: its end, offset 1"));
  EXPECT_TRUE(fails_with(remap(nullptr, {0, 1, 1, 1}), "indices is null"));
}

TEST(Compat, NamesARefusedRowAndStoresTheOthers) {
  const Floats weights = {0, 15, -70'000, 0, 15, 0};
  std::vector<std::uint8_t> packed(15);
  EXPECT_TRUE(fails_with(
      fbgemm::FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(4, weights.data(), 3, 2, packed.data())
          .status,
      "row 1 "));
  Floats values(6);
  must(fbgemm::FusedNBitRowwiseQuantizedSBHalfToFloatOrHalf(4, packed.data(), 3, 5, values.data())
           .status);
  EXPECT_TRUE(same_bits(values, Floats{0, 15, NAN, NAN, 15, 0}));
}

TEST(Compat, DequantizesWithTheTermsAtEitherEndInEitherType) {
  const auto values = [](const std::vector<std::uint8_t>& row, bool last, bool in_fp32) {
    Floats out(2);
    must(fbgemm::Fused8BitRowwiseQuantizedSBFloatToFloatOrHalf(
             row.data(), 1, static_cast<int>(row.size()), out.data(), last, in_fp32)
             .status);
    return out;
  };
  EXPECT_EQ(values({0, 0x40, 0, 0x3c, 3, 4}, false, false), (Floats{7, 9}));
  EXPECT_EQ(values({3, 4, 0, 0x40, 0, 0x3c}, true, false), (Floats{7, 9}));
  EXPECT_EQ(values({0, 0, 0, 0x40, 0, 0, 0x80, 0x3f, 3, 4}, false, true), (Floats{7, 9}));
}

}  // namespace
}  // namespace quantjit::test
