// The compatibility header on its own. test/parity compares it with the real FBGEMM.
#include <quantjit/compat/fbgemm.h>

#include <cmath>

#include "embedding/lookahead.h"
#include "embedding/lookup_kernel.h"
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
