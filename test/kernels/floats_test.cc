// The scalar 16-bit conversions, against the definition of rounding to nearest even.
#include <gtest/gtest.h>

#include <cmath>

#include <quantjit/types.h>

namespace quantjit {
namespace {

template <class Half>
void expect_nearest_even(Half (*convert)(float), std::uint16_t infinity) {
  for (std::uint16_t bits = 0; bits + 1 < infinity; ++bits) {
    const auto next = static_cast<std::uint16_t>(bits + 1);
    const float low = to_float(Half{bits});
    const float tie = low + (to_float(Half{next}) - low) / 2;
    const bool right = convert(low).bits == bits && convert(-low).bits == (bits | 0x8000) &&
                       convert(std::nextafter(tie, 0.0F)).bits == bits &&
                       convert(tie).bits == (bits % 2 == 0 ? bits : next) &&
                       convert(std::nextafter(tie, INFINITY)).bits == next;
    ASSERT_TRUE(right) << "around " << low;
  }
  EXPECT_EQ(convert(INFINITY).bits, infinity);
  EXPECT_TRUE(std::isnan(to_float(convert(NAN))));
}

TEST(Floats, Float16RoundsToNearestEven) {
  expect_nearest_even(to_float16, 0x7c00);
  EXPECT_EQ(to_float(Float16{0x0001}), 0x1p-24F);
  EXPECT_EQ(to_float(Float16{0x3c00}), 1.0F);
  EXPECT_EQ(to_float(Float16{0xfbff}), -65504.0F);
  EXPECT_EQ(to_float16(65519.996F).bits, 0x7bff);
  EXPECT_EQ(to_float16(65520.0F).bits, 0x7c00);
}

TEST(Floats, BFloat16RoundsToNearestEven) {
  expect_nearest_even(to_bfloat16, 0x7f80);
  EXPECT_EQ(to_bfloat16(257.0F).bits, 0x4380);
  EXPECT_EQ(to_bfloat16(3.4e38F).bits, 0x7f80);
}

}  // namespace
}  // namespace quantjit
