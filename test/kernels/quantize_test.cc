#include <cmath>
#include <limits>

#include "support/embedding_case.h"
#include "support/expect.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

using Floats = std::vector<float>;
using Bytes = std::vector<std::uint8_t>;

QUANTJIT_PER_ISA(Quantize, tested_base_isas());
QUANTJIT_PER_ISA(QuantizeKernels, generated_only(tested_base_isas()));

Result<Bytes> pack(const Floats& values, TableSpec spec, RangeMethod range = RangeMethod::min_max) {
  if (spec.dim == 0) spec.dim = values.size();
  spec.rows = values.size() / spec.dim;
  Bytes packed(must(packed_size(spec)), 0xee);
  Status status = quantize_rows(values, spec, packed, {.range = range, .isa = PerIsa::GetParam()});
  return status.ok() ? Result<Bytes>(packed) : status;
}

TEST_P(Quantize, GivesPyTorchsBytes) {
  const TableSpec int4{.format = RowFormat::int4};
  EXPECT_EQ(must(pack({0, 0.5, 1.5, 2.5, 255}, {})),
            (Bytes{0, 0, 2, 2, 0xff, 0, 0, 0x80, 0x3f, 0, 0, 0, 0}));
  EXPECT_EQ(must(pack({3, 3, 3, 3}, {})), (Bytes{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x40, 0x40}));
  EXPECT_EQ(must(pack({0, 1e-8F}, {})), (Bytes{0, 0x80, 0xf0, 0x78, 0x2c, 0x2e, 0, 0, 0, 0}));
  EXPECT_EQ(must(pack({0, 0.5, 1.5, 2.5, 7, 15}, int4)), (Bytes{0, 0x22, 0xf7, 0, 0x3c, 0, 0}));
  EXPECT_EQ(must(pack({3, 3}, int4)), (Bytes{0, 0, 0x3c, 0, 0x42}));
  EXPECT_EQ(must(pack({0.1F, 0.1F}, int4)), (Bytes{0xff, 0x1b, 0, 0x66, 0x2e}));
  EXPECT_EQ(must(pack({1000.3F, 1000.3F}, int4)), (Bytes{0xff, 0xd4, 0xa2, 0xd1, 0x63}));
  EXPECT_EQ(must(pack({0, 1, 2, 3}, {.format = RowFormat::int2})), (Bytes{0xe4, 0, 0x3c, 0, 0}));
}

TEST_P(Quantize, PutsTbeTermsFirstAndZeroesWhatIsUnused) {
  EXPECT_EQ(must(pack({1, 256, 3}, {.layout = RowLayout::tbe, .row_stride = 9})),
            (Bytes{0, 0x3c, 0, 0x3c, 0, 0xff, 2, 0, 0}));
  EXPECT_EQ(must(pack({-15, -7, 0}, {.format = RowFormat::int4, .layout = RowLayout::tbe})),
            (Bytes{0, 0x3c, 0x80, 0xcb, 0x80, 0x0f}));
}

TEST_P(Quantize, RefusesRowsByNumber) {
  constexpr float kInf = std::numeric_limits<float>::infinity();
  EXPECT_TRUE(fails_with(pack({1, 2, -70'000, 0}, {.dim = 2, .format = RowFormat::int4}),
                         "row 1 cannot be stored as int4: its values span [-70000, 0]"));
  EXPECT_TRUE(fails_with(pack({1, 2, 0, std::nanf("")}, {.dim = 2}),
                         "row 1 cannot be stored as int8: column 1 is nan"));
  EXPECT_TRUE(fails_with(pack({kInf, 0}, {.format = RowFormat::int2}), "column 0 is inf"));
  EXPECT_TRUE(fails_with(pack({-3e38F, 3e38F}, {}), "row 0"));
  EXPECT_TRUE(fails_with(pack({70'000, 70'001}, {.layout = RowLayout::tbe}), "row 0"));
  EXPECT_TRUE(fails_with(pack({1, 65'520}, {.format = RowFormat::float16}), "column 1 is 65520"));
}

TEST_P(Quantize, RefusesBadArguments) {
  const Floats values(8);
  Bytes packed(23);
  EXPECT_TRUE(fails_with(quantize_rows(values, {.rows = 2, .dim = 4}, packed), "24 are needed"));
  EXPECT_TRUE(fails_with(quantize_rows(values, {.rows = 1, .dim = 4}, packed), "holds 8 elements"));
  EXPECT_TRUE(fails_with(pack(values, {}, RangeMethod::min_error), "for int4 and int2"));
}

Floats draw_weights(Random& random, const TableSpec& spec) {
  Floats values = random.gaussians(spec.rows * spec.dim);
  for (std::size_t row = 0; row < spec.rows; ++row) {
    const float scale = random.pick({1.0F, 1.0F, 0.0F, 1e-9F, 1e-5F, 1e-40F, 300.0F});
    const float shift = random.pick({0.0F, 0.0F, -0.0F, 1000.3F, -0.1F});
    const bool on_ties = random.one_in(4);
    const bool rectified = random.one_in(6);
    for (float& value : std::span(values).subspan(row * spec.dim, spec.dim)) {
      if (on_ties) value = std::round(value * 4) / 2;
      if (rectified && value < 0) value = random.one_in(4) ? -0.0F : 0.0F;
      value = value * scale + shift;
    }
  }
  if (random.one_in(3)) values[random.between(0, values.size() - 1)] = random.awkward_float();
  return values;
}

void expect_equals_reference(Random& random, std::size_t dim, RowFormat format, Isa isa) {
  TableSpec spec{.rows = 1, .dim = dim, .format = format, .layout = random.any<RowLayout>()};
  if (random.one_in(3)) spec.row_stride = must(packed_size(spec)) + random.between(0, 9);
  spec.rows = random.between(1, 6);
  const auto type = random.any<FloatType>();
  const Floats values = draw_weights(random, spec);
  const GuardedBuffer weights = guarded_floats(values, type, random.edge());
  const GuardedBuffer actual(must(packed_size(spec)), random.edge());
  Bytes expected(actual.as().size());
  const Status status = quantize_rows(weights.floats(type), spec, actual.as(), {.isa = isa});
  EXPECT_EQ(status.message(),
            quantize_rows(weights.floats(type), spec, expected, {.isa = Isa::reference}).message());
  if (!status.ok()) return;
  EXPECT_EQ(Bytes(actual.as().begin(), actual.as().end()), expected);

  const auto table = must(EmbeddingTable::from_packed(actual.as(), spec));
  const GuardedBuffer out(values.size() * size_of(type), random.edge());
  const GuardedBuffer reference_out(out.as().size(), Edge::back);
  must(table.dequantize(out.floats(type), {.isa = isa}));
  must(table.dequantize(reference_out.floats(type), {.isa = Isa::reference}));
  EXPECT_TRUE(same_bits(out.floats(type), reference_out.floats(type)));
}

TEST_P(QuantizeKernels, EqualsTheReference) {
  for_each_seed(1500, [&](Random& random) {
    const std::size_t dim = draw_dim(random);
    expect_equals_reference(random, dim, draw_format(random, dim), GetParam());
  });
}

TEST_P(QuantizeKernels, HandlesEveryTail) {
  Random random(1);
  for (const RowFormat format : quantized_formats()) {
    // Rows of up to 64 values get narrower vectors than the others.
    for (std::size_t dim = least_dim(format); dim <= least_dim(format) + 128; ++dim)
      expect_equals_reference(random, dim, format, GetParam());
  }
}

TEST_P(Quantize, NamesTheFirstRefusedRowOnAnyThreads) {
  const TableSpec spec{.rows = 10'000, .dim = 64};
  Floats values(spec.rows * spec.dim, 1);
  BackwardsExecutor executor;
  const QuantizeOptions options{.executor = &executor, .isa = GetParam()};
  const auto table = must(EmbeddingTable::quantize(values, spec, options));
  EXPECT_EQ(Bytes(table.packed().begin(), table.packed().end()), must(pack(values, spec)));
  EXPECT_GT(executor.tasks, 1U);
  values[5000 * spec.dim] = values[9999 * spec.dim] = std::nanf("");
  EXPECT_TRUE(fails_with(EmbeddingTable::quantize(values, spec, options), "row 5000 "));
}

TEST_P(Quantize, RunsGeneratedCode) {
  const GuardedBuffer weights = guarded_copy(Floats{1, 2, 3}, Edge::back);
  const auto quantize = [&] {
    must(EmbeddingTable::quantize(weights.as<float>(), {.rows = 1, .dim = 3}, {.isa = GetParam()}));
  };
  EXPECT_EQ(weights.is_first_touched_by_generated_code(quantize), GetParam() != Isa::reference);
}

double squared_error(const Floats& values, RowFormat format, RangeMethod range) {
  const TableSpec spec{.rows = 1, .dim = values.size(), .format = format};
  const auto table = must(EmbeddingTable::quantize(values, spec, {.range = range}));
  double error = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    error += std::pow(stored_value(table.packed(), spec, 0, i) - values[i], 2);
  }
  return error;
}

TEST(RangeSearch, IsNeverWorseAndClearlyBetterOnGaussians) {
  for_each_seed(100, [](Random& random) {
    const RowFormat format = random.pick({RowFormat::int4, RowFormat::int2});
    Floats values = draw_weights(random, {.rows = 1, .dim = random.between(1, 40)});
    std::erase_if(values, [](float value) { return !(std::abs(value) < 1e4F); });
    values.push_back(1);
    EXPECT_LE(squared_error(values, format, RangeMethod::min_error),
              squared_error(values, format, RangeMethod::min_max));
  });
  const Floats values = Random(1).gaussians(1000);
  for (const auto& [format, share] : {std::pair{RowFormat::int4, 0.85}, {RowFormat::int2, 0.5}}) {
    EXPECT_LT(squared_error(values, format, RangeMethod::min_error),
              share * squared_error(values, format, RangeMethod::min_max));
  }
}

}  // namespace
}  // namespace quantjit::test
