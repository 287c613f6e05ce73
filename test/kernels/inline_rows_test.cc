// What docs/reference/rows.md promises of `int8_inline` rows: bytes, error bound and refusals.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "support/embedding_case.h"
#include "support/expect.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

using Floats = std::vector<float>;
using Bytes = std::vector<std::uint8_t>;

QUANTJIT_PER_ISA(InlineRows, tested_base_isas());

Result<EmbeddingTable> inline_table(const Floats& values, std::size_t dim,
                                    Isa isa = PerIsa::GetParam()) {
  return EmbeddingTable::quantize(values, {values.size() / dim, dim, RowFormat::int8_inline},
                                  {.isa = isa});
}

Bytes inline_bytes(const Floats& row, Isa isa = PerIsa::GetParam()) {
  const EmbeddingTable table = must(inline_table(row, row.size(), isa));
  return {table.packed().begin(), table.packed().end()};
}

Floats all_values(const EmbeddingTable& table) {
  Floats values(table.spec().rows * table.spec().dim);
  must(table.dequantize(values, {.isa = PerIsa::GetParam()}));
  return values;
}

// The range [-2, 253] gives a scale of 1 (0x3f80) and a bias of -2 (0xc000). So codes 7 to 13, 30
// and 31 must be odd, and the others of the first 32 even. Each 8.25 is 10.25 steps above the bias.
TEST_P(InlineRows, HaveTheDocumentedBytes) {
  Floats row(32, 8.25F);
  row.insert(row.end(), {-2, 253, 8.25F, 8.75F});
  EXPECT_EQ(inline_bytes(row),
            (Bytes{10, 10,  10, 10, 10, 10, 10, 11, 11, 11, 11, 11, 11, 11, 10, 10,  //
                   10, 10,  10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 11, 11,  //
                   0,  255, 10, 11}));
}

// The minimum of 1.005 is rounded down to a bias of 1 (0x3f80), and 256 / 255 up to a scale of
// 1 + 1/128 (0x3f81). The maximum is then 254.02 steps up, and its code must be odd.
TEST_P(InlineRows, RoundTheBiasDownAndTheScaleUp) {
  Floats row(32, 1.005F);
  row[0] = row[1] = 257;
  EXPECT_EQ(inline_bytes(row), (Bytes{255, 254, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 0, 0,  //
                                      0,   0,   0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 0, 0}));
}

TEST_P(InlineRows, NeedThirtyTwoValues) {
  constexpr std::string_view kCause = "dim is 31, but int8_inline needs at least 32";
  const TableSpec spec{.rows = 1, .dim = 31, .format = RowFormat::int8_inline};
  EXPECT_TRUE(fails_with(packed_size(spec), kCause));
  EXPECT_TRUE(fails_with(inline_table(Floats(31), 31), kCause));
  EXPECT_TRUE(fails_with(EmbeddingTable::from_packed(Bytes(64), spec), kCause));
}

TEST_P(InlineRows, TakeOneBytePerValueFromTheStartOfACacheLine) {
  const EmbeddingTable table = must(inline_table(Floats(std::size_t{3} * 33), 33));
  EXPECT_EQ(table.packed().size(), 3U * 33);
  for (const EmbeddingTable& each : {table, must(table.clone())})
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(each.packed().data()) % 64, 0U);
}

TEST_P(InlineRows, HaveAboutOnePercentOfErrorOnGaussians) {
  Random random(1);
  for (const std::size_t dim : std::array<std::size_t, 7>{32, 33, 48, 64, 100, 128, 256}) {
    const Floats values = random.gaussians(200 * dim);
    const Floats restored = all_values(must(inline_table(values, dim)));
    EXPECT_LE(relative_error(restored, {values.begin(), values.end()}), 0.011) << dim;
  }
}

TEST_P(InlineRows, KeepConstantRowsOfBFloat16Exactly) {
  for (const float value : {1.0F, -1.0F, 0.2890625F, -0x1.fep125F, 0x1p-110F, -0x1.02p-110F}) {
    const Floats row(40, value);
    EXPECT_TRUE(same_bits(all_values(must(inline_table(row, 40))), row));
  }
}

TEST_P(InlineRows, StoreZerosOfEitherSignAsZeroBytes) {
  Floats mixed(40);
  mixed[3] = mixed[39] = -0.0F;
  for (const Floats& row : {Floats(40), Floats(40, -0.0F), mixed})
    EXPECT_EQ(inline_bytes(row), Bytes(40));
}

TEST_P(InlineRows, AreRefusedByNumber) {
  const auto with = [](float value) {
    Floats values(std::size_t{3} * 32);
    values[2 * 32 + 5] = value;
    return inline_table(values, 32);
  };
  const std::string refusal = "row 2 cannot be stored as int8_inline: ";
  EXPECT_TRUE(fails_with(with(std::nanf("")), refusal + "column 5 is nan"));
  EXPECT_TRUE(fails_with(with(-INFINITY), refusal + "column 5 is -inf"));
  for (const float sign : {1.0F, -1.0F}) {
    for (const float bad :
         {std::numeric_limits<float>::denorm_min(), std::nextafter(0x1p-110F, 0.0F), 0x1p126F,
          std::numeric_limits<float>::max()})
      EXPECT_TRUE(fails_with(with(sign * bad), refusal + "its largest magnitude is"));
    for (const float good : {0x1p-110F, std::nextafter(0x1p126F, 0.0F)}) must(with(sign * good));
  }
  EXPECT_TRUE(fails_with(EmbeddingTable::quantize(Floats(32), {1, 32, RowFormat::int8_inline},
                                                  {.range = RangeMethod::min_error}),
                         "for int4 and int2"));
}

/// Rows that strain a 16-bit scale and bias: constant, far from zero, of one sign, or with a
/// minimum that is tiny beside the maximum. Every value is within (-2, 2).
std::vector<Floats> straining_rows(Random& random) {
  const float far = 1 + static_cast<float>(random.between(0, 1 << 22)) * 0x1p-23F;
  std::vector<Floats> rows;
  for (const float centre : {0.0F, 1.0F, -1.0F, far, -far}) {
    for (const float spread : {0.0F, 1e-7F, 1e-3F, 0.1F}) {
      Floats& row = rows.emplace_back(random.gaussians(random.pick<std::size_t>({32, 45})));
      for (float& value : row) value = centre + spread * std::clamp(value, -4.0F, 4.0F);
    }
  }
  for (const float least : {-0.0F, 1e-30F, -1e-30F, -1.99F}) {
    Floats& row = rows.emplace_back(32, 1.99F);
    row[random.between(0, 31)] = least;
  }
  return rows;
}

void expect_within_one_step(const Floats& row, const EmbeddingTable& table) {
  const double min = std::ranges::min(row);
  const double max = std::ranges::max(row);
  const double step = stored_term(table.packed(), table.spec(), 0, 0);
  // Rounding up to bf16 adds at most 1/128 to the step.
  ASSERT_LE(step, (max - min + std::abs(min) / 128) / 255 * (1 + 0x1p-7));
  const Floats restored = all_values(table);
  for (std::size_t i = 0; i < row.size(); ++i) {
    const double stored = stored_value(table.packed(), table.spec(), 0, i);
    // Three fp32 roundings of up to 255 steps can move a value by 3 * 255 * 2^-24 < 2^-14 steps.
    ASSERT_LE(std::abs(stored - row[i]), step * (i < 32 ? 1 : 0.5) + step * 0x1p-14) << i;
    ASSERT_EQ(restored[i], static_cast<float>(stored)) << i;
  }
}

void expect_right_or_refused(const Floats& row) {
  const float magnitude = std::max(-std::ranges::min(row), std::ranges::max(row));
  const Result<EmbeddingTable> table = inline_table(row, row.size());
  if (magnitude >= 0x1p126F || (magnitude != 0 && magnitude < 0x1p-110F)) {
    EXPECT_TRUE(fails_with(table, "row 0 cannot be stored as int8_inline"));
    return;
  }
  expect_within_one_step(row, must(table));
  EXPECT_TRUE(std::ranges::equal(table->packed(), inline_bytes(row, Isa::reference)));
}

TEST_P(InlineRows, OfAnyMagnitudeAreWithinOneStepOrRefused) {
  Random random(2);
  for (int exponent = -149; exponent <= 127 && !HasFailure(); ++exponent) {
    for (Floats& row : straining_rows(random)) {
      for (float& value : row) value = std::ldexp(value, exponent);
      SCOPED_TRACE(testing::Message() << "2^" << exponent << ", first value " << row[0]);
      expect_right_or_refused(row);
    }
  }
}

// A row at which generated code stops goes to the reference, so equal bytes alone would not show
// that the generated code can write any.
TEST_P(InlineRows, AreWrittenByGeneratedCode) {
  Random random(3);
  for (const FloatType type : enumerators<FloatType>()) {
    for (const Floats& row : straining_rows(random)) {
      const GuardedBuffer weights = guarded_floats(row, type, Edge::back);
      const GuardedBuffer packed(row.size(), Edge::back);
      const auto quantize = [&] {
        must(quantize_rows(weights.floats(type), {1, row.size(), RowFormat::int8_inline},
                           packed.as(), {.isa = GetParam()}));
      };
      EXPECT_EQ(packed.is_first_touched_by_generated_code(quantize), GetParam() != Isa::reference);
    }
  }
}

TEST_P(InlineRows, AreReadByGeneratedCode) {
  const GuardedBuffer row = guarded_copy(Bytes(32), Edge::back);
  const auto table = must(EmbeddingTable::from_packed(row.as(), {1, 32, RowFormat::int8_inline}));
  EXPECT_EQ(row.is_first_touched_by_generated_code([&] { all_values(table); }),
            GetParam() != Isa::reference);
}

}  // namespace
}  // namespace quantjit::test
