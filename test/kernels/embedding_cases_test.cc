// Requests with known answers, most of which once broke some other library.
#include <sys/mman.h>

#include <cmath>
#include <limits>
#include <numeric>

#include "support/embedding_case.h"
#include "support/expect.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

using Floats = std::vector<float>;
using Ints = std::vector<std::int64_t>;
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

QUANTJIT_PER_ISA(EmbeddingCases, tested_base_isas());

/// Rows [1, 2], [10, 20] and [100, 200], each with a scale of 1 and a bias of 0.
EmbeddingTable small_table() {
  static constexpr std::array<std::uint8_t, 30> kBytes = {
      1,   2,   0, 0, 0x80, 0x3f, 0, 0, 0, 0,  //
      10,  20,  0, 0, 0x80, 0x3f, 0, 0, 0, 0,  //
      100, 200, 0, 0, 0x80, 0x3f, 0, 0, 0, 0};
  return must(EmbeddingTable::from_packed(kBytes, {.rows = 3, .dim = 2}));
}

/// One value per row.
EmbeddingTable column(const Floats& values, RowFormat format = RowFormat::int8) {
  return must(
      EmbeddingTable::quantize(values, {.rows = values.size(), .dim = 1, .format = format}));
}

Result<Floats> pool(const EmbeddingTable& table, EmbeddingBagOptions options, const Ints& indices,
                    const Ints& offsets = {0}, const Floats& weights = {}) {
  options.isa = PerIsa::GetParam();
  const std::size_t rows = options.mode == Pooling::none ? indices.size() : offsets.size();
  Floats storage(rows * table.spec().dim, kNan);
  const FloatSpan out(storage.data(), storage.size(), options.output.type);
  Status status = must(EmbeddingBag::create(table, options)).run({indices, offsets, weights}, out);
  return status.ok() ? Result<Floats>(to_floats(out)) : status;
}

TEST_P(EmbeddingCases, EmptyBagsAreZero) {
  EXPECT_EQ(must(pool(small_table(), {}, {0, 1, 2}, {0, 0, 2, 3})),
            (Floats{0, 0, 11, 22, 100, 200, 0, 0}));
  EXPECT_EQ(must(pool(small_table(), {.mode = Pooling::mean}, {0, 1, 2}, {0, 0, 2, 3})),
            (Floats{0, 0, 5.5, 11, 100, 200, 0, 0}));
  EXPECT_EQ(must(pool(small_table(), {.mode = Pooling::max}, {1, 0, 2}, {0, 0, 2, 3})),
            (Floats{0, 0, 10, 20, 100, 200, 0, 0}));
  EXPECT_EQ(must(pool(small_table(), {}, {}, {})), Floats{});
  EXPECT_EQ(must(pool(column({}), {}, {}, {0, 0})), (Floats{0, 0}));
}

TEST_P(EmbeddingCases, WithoutPoolingEachIndexGetsARow) {
  EXPECT_EQ(must(pool(small_table(), {.mode = Pooling::none, .padding_idx = 1}, {2, 1, 0}, {})),
            (Floats{100, 200, 0, 0, 1, 2}));
}

TEST_P(EmbeddingCases, BadOffsetsNameTheBag) {
  const EmbeddingTable table = small_table();
  EXPECT_TRUE(fails_with(pool(table, {}, {}, {0, 2, 0}), "bag 0: its end, offset 2,"));
  EXPECT_TRUE(fails_with(pool(table, {}, {0, 1, 2}, {0, 3, 1, 3}), "bag 1: its end, offset 1,"));
  EXPECT_TRUE(fails_with(pool(table, {}, {0, 1, 2}, {0, (1LL << 32) + 1}),
                         "bag 0: its end, offset 4294967297"));
  EXPECT_TRUE(fails_with(pool(table, {}, {0, 1, 2}, {1, 2}), "bag 0: the first offset is 1"));
  EXPECT_TRUE(fails_with(pool(table, {}, {0, 1, 2}, {}), "cover 0 of the 3 indices"));
  EXPECT_TRUE(fails_with(pool(table, {.offsets = OffsetFormat::starts_and_end}, {0, 1, 2}, {0, 2}),
                         "cover 2 of the 3 indices"));
  EXPECT_TRUE(fails_with(pool(table, {.offsets = OffsetFormat::lengths}, {0, 1, 2}, {2, -1, 2}),
                         "bag 1: length -1"));
}

TEST_P(EmbeddingCases, BadIndicesNameBagAndValue) {
  for (const std::int64_t bad :
       Ints{3, -1, -2, 1LL << 32, std::numeric_limits<std::int64_t>::min()}) {
    EXPECT_TRUE(fails_with(pool(small_table(), {}, {0, 1, bad}, {0, 2}),
                           "bag 1: index " + std::to_string(bad) + " is outside [0, 3)",
                           StatusCode::bad_index));
  }
}

TEST_P(EmbeddingCases, APrunedRowsWeightIsIgnored) {
  EXPECT_EQ(
      must(pool(small_table(), {.pruning = Pruning::minus_one}, {0, -1, 2}, {0}, {1, 1000, 2})),
      (Floats{201, 402}));
}

TEST_P(EmbeddingCases, AMeanCountsPrunedRowsButNotPadding) {
  EXPECT_EQ(must(pool(small_table(), {.mode = Pooling::mean, .padding_idx = 1}, {0, 1, 2})),
            (Floats{50.5, 101}));
  EXPECT_EQ(must(pool(small_table(), {.mode = Pooling::mean, .padding_idx = -2}, {1, 1})),
            (Floats{0, 0}));
  const Floats mean =
      must(pool(small_table(), {.mode = Pooling::mean, .pruning = Pruning::minus_one}, {0, -1, 2}));
  EXPECT_FLOAT_EQ(mean[0], 101.0F / 3);
  EXPECT_FLOAT_EQ(mean[1], 202.0F / 3);
}

TEST_P(EmbeddingCases, ARowMapIsCheckedAtCreateAndAtEachUse) {
  std::vector<std::int32_t> map = {2, -1, 0, 3};
  EXPECT_TRUE(fails_with(EmbeddingBag::create(small_table(), {.row_map = map}), "entry 3 is 3"));
  map[3] = 1;
  EXPECT_EQ(must(pool(small_table(), {.row_map = map}, {0, 1, 3})), (Floats{110, 220}));

  const auto bag = must(EmbeddingBag::create(small_table(), {.row_map = map, .isa = GetParam()}));
  map[3] = 3;
  Floats out(2);
  EXPECT_TRUE(
      fails_with(bag.run({Ints{3}, Ints{0}}, out), "index 3 maps to row 3", StatusCode::bad_index));
}

TEST_P(EmbeddingCases, PositionalWeightsMustCoverTheLongestBag) {
  const EmbeddingBagOptions options{.weights = WeightFormat::positional};
  EXPECT_EQ(must(pool(small_table(), options, {0, 1, 2}, {0, 1}, {2, 3})),
            (Floats{2, 4, 320, 640}));
  EXPECT_TRUE(
      fails_with(pool(small_table(), options, {0, 1, 2}, {0, 1}, {2}), "bag 1: it has 2 lookups"));
}

TEST_P(EmbeddingCases, StridesLeaveTheGapsAlone) {
  const TableSpec spec{.rows = 2, .dim = 5, .row_stride = 32};
  const auto table = must(EmbeddingTable::quantize(Floats{0, 1, 2, 3, 255, 7, 7, 7, 7, 7}, spec));
  Floats out(14, -1);
  must(must(EmbeddingBag::create(table, {.isa = GetParam()}))
           .run({Ints{0, 1}, Ints{0, 1}}, out, {.out_stride = 7}));
  EXPECT_EQ(out, (Floats{0, 1, 2, 3, 255, -1, -1, 7, 7, 7, 7, 7, -1, -1}));
}

TEST_P(EmbeddingCases, SixteenBitOutputIsRoundedOnce) {
  const EmbeddingBagOptions fp16{.output = {FloatType::float16}};
  const EmbeddingBagOptions bf16{.output = {FloatType::bfloat16}};
  EXPECT_EQ(must(pool(column({256, 1, 3}), bf16, {0, 1, 0, 2}, {0, 2})), (Floats{256, 260}));
  EXPECT_EQ(must(pool(column({1}), fp16, Ints(4096, 0))), Floats{4096});
  EXPECT_EQ(must(pool(column({60'000, -60'000}), fp16, {0, 0, 1})), Floats{60'000});
}

TEST_P(EmbeddingCases, Float16OverflowCanBeScaledAwayOrSaturated) {
  const EmbeddingTable table = column({60'000, -60'000, kNan}, RowFormat::float32);
  const auto with = [&](int scale_log2, Overflow overflow) {
    return must(pool(table, {.output = {FloatType::float16, scale_log2, overflow}}, {0, 0, 1, 1, 2},
                     {0, 2, 4}));
  };
  EXPECT_TRUE(same_bits(with(0, Overflow::infinity), Floats{kInfinity, -kInfinity, kNan}));
  EXPECT_TRUE(same_bits(with(0, Overflow::saturate), Floats{65'504, -65'504, kNan}));
  EXPECT_TRUE(same_bits(with(-2, Overflow::infinity), Floats{30'000, -30'000, kNan}));
}

TEST_P(EmbeddingCases, MaxPassesNanOnAndPrefersPlusZero) {
  const EmbeddingTable table = column({1, kNan, 0.0F, -0.0F, -5}, RowFormat::float32);
  EXPECT_TRUE(same_bits(
      must(pool(table, {.mode = Pooling::max}, {0, 1, 1, 0, 2, 3, 3, 2, 4, 4}, {0, 2, 4, 6, 8})),
      Floats{kNan, kNan, 0.0F, 0.0F, -5}));
}

TEST_P(EmbeddingCases, ABagOfOneIsTheDequantizedRow) {
  Random random(2);
  for (const RowFormat format : quantized_formats()) {
    const TableSpec spec{.rows = 20, .dim = 77, .format = format};
    const auto table = must(EmbeddingTable::quantize(random.gaussians(spec.rows * spec.dim), spec));
    Floats rows(spec.rows * spec.dim);
    must(table.dequantize(rows, {.isa = GetParam()}));
    for (std::size_t i = 0; i < rows.size(); ++i) {
      ASSERT_EQ(rows[i],
                static_cast<float>(stored_value(table.packed(), spec, i / spec.dim, i % spec.dim)));
    }
    Ints each(spec.rows);
    std::iota(each.begin(), each.end(), 0);
    for (const Pooling mode : {Pooling::sum, Pooling::mean, Pooling::max}) {
      EXPECT_TRUE(same_bits(must(pool(table, {.mode = mode}, each, each)), rows));
    }
  }
}

TEST_P(EmbeddingCases, LongBagsStayAccurate) {
  Random random(3);
  using Sizes = std::pair<std::size_t, std::size_t>;
  for (const auto& [rows, length] : {Sizes{5000, 100},
                                     {5000, 1000},
                                     {5000, 100'000},
                                     {100, 100'000},
                                     {10, 100'000},
                                     {2, 100'000},
                                     {10, 500}}) {
    const TableSpec spec{.rows = rows, .dim = 32};
    const auto table = must(EmbeddingTable::quantize(random.gaussians(spec.rows * spec.dim), spec));
    Ints indices(length);
    std::vector<double> uses(spec.rows);
    for (std::int64_t& index : indices) {
      index = static_cast<std::int64_t>(random.between(0, spec.rows - 1));
      ++uses[static_cast<std::size_t>(index)];
    }
    std::vector<double> exact(spec.dim);
    for (std::size_t i = 0; i < spec.rows * spec.dim; ++i) {
      exact[i % spec.dim] +=
          uses[i / spec.dim] * stored_value(table.packed(), spec, i / spec.dim, i % spec.dim);
    }
    EXPECT_LT(relative_error(must(pool(table, {}, indices)), exact), 2e-5)
        << length << " of " << rows;
  }
}

TEST_P(EmbeddingCases, RowsAndStridesMayLieBeyond32Bits) {
  for (const TableSpec& spec :
       {TableSpec{.rows = (1ULL << 32) + 2, .dim = 1, .format = RowFormat::float16},
        TableSpec{
            .rows = 3, .dim = 1, .format = RowFormat::float16, .row_stride = (1ULL << 32) + 2}}) {
    const std::size_t size = must(packed_size(spec));
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ASSERT_NE(memory, MAP_FAILED);
    const std::shared_ptr<void> owner(memory, [size](void* address) { munmap(address, size); });
    static_cast<Float16*>(memory)[size / spec.rows * (spec.rows - 1) / 2] = to_float16(7);
    const auto table =
        must(EmbeddingTable::from_packed({static_cast<std::uint8_t*>(memory), size}, spec, owner));
    EXPECT_EQ(must(pool(table, {}, {static_cast<std::int64_t>(spec.rows - 1), 1})), Floats{7});
  }
}

TEST_P(EmbeddingCases, ThePlansInstructionSetIsTheOneThatRuns) {
  const GuardedBuffer rows = guarded_copy(small_table().packed(), Edge::back);
  const auto table = must(EmbeddingTable::from_packed(rows.as(), small_table().spec()));
  EXPECT_EQ(rows.is_first_touched_by_generated_code([&] {
    must(pool(table, {}, {0, 1}));
  }),
            GetParam() != Isa::reference);
}

}  // namespace
}  // namespace quantjit::test
