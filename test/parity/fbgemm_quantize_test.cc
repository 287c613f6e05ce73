// Our quantizers against FBGEMM's, which are the ones that PyTorch's prepack operators call.
#include <fbgemm/QuantUtils.h>

#include <algorithm>

#include <quantjit/compat/fbgemm.h>

#include "support/embedding_case.h"
#include "support/expect.h"

namespace quantjit::test {
namespace {

namespace ours = quantjit::fbgemm;
namespace theirs = ::fbgemm;
using Bytes = std::vector<std::uint8_t>;

std::vector<float> draw_row(Random& random, std::size_t dim) {
  const float scale = random.pick({1.0F, 1e-6F, 100.0F, 0.0F});
  const bool rectified = random.one_in(4);
  std::vector<float> row = random.gaussians(dim);
  for (float& value : row)
    value = rectified && value < 0 ? random.pick({0.0F, -0.0F}) : value * scale;
  return row;
}

template <class T>
void compare(Random& random) {
  constexpr FloatType kType = sizeof(T) == 4 ? FloatType::float32 : FloatType::float16;
  const int bits = random.pick({8, 4, 2});
  const int dim =
      static_cast<int>(draw_dim(random) + 3) / 4 * 4 - (bits == 8 ? random.pick({0, 1, 3}) : 0);
  const std::vector<float> row = draw_row(random, static_cast<std::size_t>(dim));
  const GuardedBuffer input = guarded_floats(row, kType, Edge::front);
  const T* weights = input.as<T>().data();
  const GuardedBuffer range = guarded_floats(
      std::array{std::ranges::min(row) - 1, std::ranges::max(row) + 2}, kType, Edge::front);
  const T* given = dim > 2 && random.one_in(4) ? range.as<T>().data() : nullptr;

  const int columns = bits == 8 ? dim + 8 : dim * bits / 8 + 4;
  Bytes actual(static_cast<std::size_t>(columns));
  Bytes expected(actual.size());
  std::vector<T> values(row.size());
  std::vector<T> expected_values(row.size());
  if (bits == 8) {
    must(ours::FloatOrHalfToFused8BitRowwiseQuantizedSBFloat(weights, 1, dim, actual.data(), given)
             .status);
    theirs::FloatOrHalfToFused8BitRowwiseQuantizedSBFloat(weights, 1, dim, expected.data(), given);
    ours::Fused8BitRowwiseQuantizedSBFloatToFloatOrHalf(actual.data(), 1, columns, values.data());
    theirs::Fused8BitRowwiseQuantizedSBFloatToFloatOrHalf(actual.data(), 1, columns,
                                                          expected_values.data());
  } else {
    must(ours::FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(bits, weights, 1, dim, actual.data(),
                                                            given)
             .status);
    theirs::FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(bits, weights, 1, dim, expected.data(),
                                                         given);
    ours::FusedNBitRowwiseQuantizedSBHalfToFloatOrHalf(bits, actual.data(), 1, columns,
                                                       values.data());
    theirs::FusedNBitRowwiseQuantizedSBHalfToFloatOrHalf(bits, actual.data(), 1, columns,
                                                         expected_values.data());
  }
  EXPECT_EQ(actual, expected) << bits << " bits";
  EXPECT_EQ(values, expected_values) << bits << " bits";
}

template <class T, bool kIsBf16>
void compare_ref_dequantizers(int bits, const Bytes& row, bool is_last, bool in_fp32) {
  const GuardedBuffer input = guarded_copy(row, Edge::back);
  const auto columns = static_cast<int>(row.size());
  const auto count = static_cast<std::size_t>((columns - (in_fp32 ? 8 : 4)) * 8 / bits);
  const GuardedBuffer actual(count * sizeof(T), Edge::back);
  std::vector<T> expected(count);
  if (bits == 8) {
    must(ours::Fused8BitRowwiseQuantizedSBFloatToFloatOrHalfRef<T, kIsBf16>(
             input.as().data(), 1, columns, actual.as<T>().data(), is_last, in_fp32)
             .status);
    theirs::Fused8BitRowwiseQuantizedSBFloatToFloatOrHalfRef<T, kIsBf16>(
        row.data(), 1, columns, expected.data(), is_last, in_fp32);
  } else {
    must(ours::FusedNBitRowwiseQuantizedSBHalfToFloatOrHalfRef<T, kIsBf16>(
             bits, input.as().data(), 1, columns, actual.as<T>().data(), is_last)
             .status);
    theirs::FusedNBitRowwiseQuantizedSBHalfToFloatOrHalfRef<T, kIsBf16>(
        bits, row.data(), 1, columns, expected.data(), is_last);
  }
  const FloatType type = ours::detail::float_type<T>(kIsBf16);
  EXPECT_TRUE(same_bits(actual.floats(type), {expected.data(), count, type})) << bits << " bits";
}

template <class T>
void compare_ref_forms(Random& random) {
  const int bits = random.pick({8, 4, 2});
  const std::vector<float> row = draw_row(random, draw_dim(random));
  const auto dim = static_cast<int>(row.size());
  const GuardedBuffer input = guarded_floats(row, ours::detail::float_type<T>(), Edge::back);
  Bytes expected(static_cast<std::size_t>(bits == 8 ? dim + 8 : (dim * bits + 7) / 8 + 4));
  const GuardedBuffer actual(expected.size(), Edge::back);
  const T* weights = input.as<T>().data();
  if (bits == 8) {
    must(ours::FloatOrHalfToFused8BitRowwiseQuantizedSBFloatRef(weights, 1, dim, actual.as().data())
             .status);
    theirs::FloatOrHalfToFused8BitRowwiseQuantizedSBFloatRef(weights, 1, dim, expected.data());
  } else {
    must(ours::FloatOrHalfToFusedNBitRowwiseQuantizedSBHalfRef(bits, weights, 1, dim,
                                                               actual.as().data())
             .status);
    theirs::FloatOrHalfToFusedNBitRowwiseQuantizedSBHalfRef(bits, weights, 1, dim, expected.data());
  }
  EXPECT_EQ(Bytes(actual.as().begin(), actual.as().end()), expected) << bits << " bits";

  const bool is_last = random.one_in(2);
  const bool in_fp32 = bits == 8 && random.one_in(2);
  if (bits == 8 && !in_fp32) {
    const GuardedBuffer terms = guarded_floats(random.gaussians(2), FloatType::float16, Edge::back);
    std::ranges::copy(terms.as(), expected.end() - 4);
  }
  if (!is_last) std::rotate(expected.begin(), expected.end() - (in_fp32 ? 8 : 4), expected.end());
  compare_ref_dequantizers<T, false>(bits, expected, is_last, in_fp32);
  compare_ref_dequantizers<std::uint16_t, true>(bits, expected, is_last, in_fp32);
}

static_assert(ours::kRowwiseMinMaxNumCols == theirs::kRowwiseMinMaxNumCols);

TEST(FbgemmQuantize, RefFormsGiveTheSameBytesAndValues) {
  for_each_seed(2000, compare_ref_forms<float>);
  for_each_seed(2000, compare_ref_forms<std::uint16_t>);
}

TEST(FbgemmQuantize, GivesTheSameBytesAndValues) {
  for_each_seed(2000, compare<float>);
  for_each_seed(2000, compare<std::uint16_t>);
}

}  // namespace
}  // namespace quantjit::test
