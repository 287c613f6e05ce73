// Every code of the 8-bit float formats, in both directions.
#include <cmath>
#include <numeric>

#include "support/embedding_case.h"
#include "support/expect.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

QUANTJIT_PER_ISA(Float8Rows, tested_base_isas());

constexpr std::array kFloat8Formats = {RowFormat::float8_e4m3, RowFormat::float8_e5m2};

Result<std::vector<std::uint8_t>> float8_codes(const std::vector<float>& row, RowFormat format) {
  const GuardedBuffer weights = guarded_copy(row, Edge::back);
  const GuardedBuffer codes(row.size(), Edge::back);
  Status status = quantize_rows(weights.as<const float>(), {1, row.size(), format}, codes.as(),
                                {.isa = PerIsa::GetParam()});
  if (!status.ok()) return status;
  return std::vector(codes.as().begin(), codes.as().end());
}

TEST_P(Float8Rows, ReadsEveryCode) {
  std::vector<std::uint8_t> codes(256);
  std::iota(codes.begin(), codes.end(), 0);
  for (const RowFormat format : kFloat8Formats) {
    std::vector<float> expected(codes.size());
    for (const std::uint8_t code : codes)
      expected[code] = static_cast<float>(float8_value(code, format));
    const GuardedBuffer rows = guarded_copy(codes, Edge::back);
    const auto table = must(EmbeddingTable::from_packed(rows.as(), {1, codes.size(), format}));
    const auto bag = must(EmbeddingBag::create(table, {.mode = Pooling::none, .isa = GetParam()}));
    std::vector<float> values(codes.size());
    EXPECT_EQ(
        rows.is_first_touched_by_generated_code([&] { must(bag.run({std::array{0}}, values)); }),
        GetParam() != Isa::reference);
    EXPECT_TRUE(same_bits(values, expected)) << spelling(format);
  }
}

TEST_P(Float8Rows, RoundsToNearestEvenAroundEveryCode) {
  for (const RowFormat format : kFloat8Formats) {
    std::vector<float> values;
    std::vector<std::uint8_t> expected;
    const auto add = [&](float value, int code) {
      values.insert(values.end(), {value, -value});
      for (const int sign : {0, 128}) expected.push_back(static_cast<std::uint8_t>(code + sign));
    };
    const auto number = [&](int code) {
      return static_cast<float>(float8_value(static_cast<std::uint8_t>(code), format));
    };
    for (int code = 0; std::isfinite(number(code + 1)); ++code) {
      const float tie = (number(code) + number(code + 1)) / 2;
      add(number(code), code);
      add(std::nextafter(tie, 0.0F), code);
      add(tie, code + code % 2);
      add(std::nextafter(tie, INFINITY), code + 1);
      add(number(code + 1), code + 1);
    }
    add(1e-40F, 0);
    EXPECT_EQ(must(float8_codes(values, format)), expected) << spelling(format);
  }
}

TEST_P(Float8Rows, RefusesWhatWouldOverflow) {
  using Stored = std::vector<std::uint8_t>;
  constexpr auto kE4M3 = RowFormat::float8_e4m3;
  constexpr auto kE5M2 = RowFormat::float8_e5m2;
  EXPECT_EQ(must(float8_codes({464, -NAN}, kE4M3)), (Stored{0x7e, 0xff}));
  EXPECT_EQ(must(float8_codes({61'439, -INFINITY, NAN}, kE5M2)), (Stored{0x7b, 0xfc, 0x7f}));
  EXPECT_TRUE(fails_with(float8_codes({1, -464.1F}, kE4M3),
                         "row 0 cannot be stored as float8_e4m3: column 1 is -464.1"));
  EXPECT_TRUE(fails_with(float8_codes({INFINITY}, kE4M3), "column 0 is inf"));
  EXPECT_TRUE(fails_with(float8_codes({61'440}, kE5M2), "column 0 is 61440"));
  EXPECT_TRUE(fails_with(float8_codes({3e38F}, kE5M2), "column 0 is 3e+38"));
}

}  // namespace
}  // namespace quantjit::test
