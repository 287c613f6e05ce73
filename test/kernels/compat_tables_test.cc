// The parts of the compatibility header that only the table-batched operator uses: FP8 rows, and
// an output of bytes.
#include <quantjit/compat/fbgemm.h>

#include <cmath>
#include <numeric>

#include "support/embedding_case.h"
#include "support/expect.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

using ByteList = std::vector<std::uint8_t>;
using Ids = std::vector<std::int32_t>;

QUANTJIT_PER_ISA(CompatFloat8, tested_base_isas());

ByteList counting_bytes(std::size_t count) {
  ByteList bytes(count);
  std::iota(bytes.begin(), bytes.end(), 0);
  return bytes;
}

TEST_P(CompatFloat8, ReadsEveryCodeOfEveryFormatAsANumber) {
  const IsaVariable isa(GetParam());
  const GuardedBuffer row = guarded_copy(counting_bytes(256), Edge::back);
  for (int bits = 0; bits <= 7; ++bits) {
    for (const int bias : {0, 7, 15, 141, 142, 253}) {
      const auto kernel = fbgemm::GenerateEmbeddingSpMDMFP8WithStrides<std::int32_t>(
          256, false, false, true, -1, -1, bits, bias);
      std::vector<float> values(256);
      std::vector<float> expected;
      for (const std::uint8_t code : row.as())
        expected.push_back(0.0F + static_cast<float>(float8_number(code, bits, bias)));
      const bool was_generated = row.is_first_touched_by_generated_code([&] {
        kernel(1, 1, 1, row.as().data(), Ids{0}.data(), Ids{0, 1}.data(), nullptr, values.data());
      });
      EXPECT_EQ(was_generated, GetParam() != Isa::reference);
      EXPECT_TRUE(same_bits(values, expected)) << bits << " bits, bias " << bias;
    }
  }
}

TEST_P(CompatFloat8, EqualsTheReference) {
  for_each_seed(200, [&](Random& random) {
    const std::size_t dim = random.between(1, random.pick<std::size_t>({40, 300}));
    const auto bits = static_cast<int>(random.between(0, 7));
    const int bias = random.pick({7, 15, 63, 150});
    const bool takes_mean = random.one_in(2);
    const bool is_bf16 = random.one_in(2);
    ByteList codes(3 * dim);
    for (std::uint8_t& code : codes) code = static_cast<std::uint8_t>(random.bits());
    const GuardedBuffer table = guarded_copy(codes, random.edge());
    const std::vector<float> weights = random.gaussians(random.one_in(2) ? 6 : 0);
    const auto pool = [&, edge = random.edge()](Isa chosen) {
      const IsaVariable isa(chosen);
      GuardedBuffer out(3 * dim * sizeof(std::uint16_t), edge);
      EXPECT_TRUE((fbgemm::GenerateEmbeddingSpMDMFP8WithStrides<int, int, std::uint16_t>(
          static_cast<std::int64_t>(dim), takes_mean, false, false, -1, -1, bits, bias, is_bf16)(
          3, 6, 3, table.as().data(), Ids{2, 0, 1, 2, 0, 2}.data(), Ids{1, 0, 5}.data(),
          weights.empty() ? nullptr : weights.data(), out.as<std::uint16_t>().data())));
      return out;
    };
    const FloatType type = is_bf16 ? FloatType::bfloat16 : FloatType::float16;
    EXPECT_TRUE(same_bits(pool(GetParam()).floats(type), pool(Isa::reference).floats(type)));
  });
}

TEST_P(CompatFloat8, RoundsBfloat16AsFbgemmDoesAndKeepsEveryNan) {
  const IsaVariable isa(GetParam());
  const auto kernel =
      fbgemm::GenerateEmbeddingSpMDMFP8WithStrides<int, int, fbgemm::bfloat16>(1, false);
  const std::uint8_t one = 0x38;
  const std::array weights = {257.0F, -257.0F, 256.9F, std::bit_cast<float>(0x7fffffff), -INFINITY};
  std::array<BFloat16, 5> out{};
  EXPECT_TRUE(kernel(5, 5, 1, &one, Ids(5).data(), Ids{0, 1, 2, 3, 4, 5}.data(), weights.data(),
                     reinterpret_cast<fbgemm::bfloat16*>(out.data())));
  EXPECT_TRUE(same_bits(to_floats(out), std::array{258.0F, -258.0F, 256.0F, NAN, -INFINITY}));
}

TEST(CompatFloat8Errors, NameTheParameter) {
  const auto error_for = [](int bits, int bias) {
    const auto kernel = fbgemm::GenerateEmbeddingSpMDMFP8WithStrides<int>(1, false, false, true, -1,
                                                                          -1, bits, bias);
    return kernel(0, 0, 0, nullptr, nullptr, nullptr, nullptr, nullptr) ? Status()
                                                                        : fbgemm::last_error();
  };
  EXPECT_TRUE(fails_with(error_for(8, 7), "exponent_bits is 8"));
  EXPECT_TRUE(fails_with(error_for(-1, 7), "exponent_bits is -1"));
  EXPECT_TRUE(fails_with(error_for(4, 254), "exponent_bias is 254"));
  EXPECT_TRUE(fails_with(error_for(4, -1), "exponent_bias is -1"));
}

/// Copies these rows of a table of three, between guard pages.
template <class Kernel>
Result<ByteList> copied(const Kernel& kernel, std::size_t row_bytes, const Ids& ids,
                        std::size_t out_bytes) {
  const GuardedBuffer table = guarded_copy(counting_bytes(3 * row_bytes), Edge::back);
  const GuardedBuffer indices = guarded_copy(ids, Edge::back);
  const GuardedBuffer out(out_bytes, Edge::back);
  if (!kernel(std::ssize(ids), std::ssize(ids), 3, table.as().data(),
              indices.as<const std::int32_t>().data(), nullptr, nullptr, out.as().data())) {
    return fbgemm::last_error();
  }
  return ByteList(out.as().begin(), out.as().end());
}

auto byte_kernel(std::int64_t output_stride, bool no_bag = true) {
  return fbgemm::GenerateEmbeddingSpMDMWithStrides<std::uint8_t, int, int, std::uint8_t>(
      1, false, false, 16, false, true, output_stride, -1, false, no_bag);
}

auto narrow_byte_kernel(int output_bit_rate) {
  return fbgemm::GenerateEmbeddingSpMDMNBitWithStrides<int, int, std::uint8_t>(
      4, 2, false, false, 16, false, true, 99, -1, false, false, true, output_bit_rate);
}

TEST(CompatByteOutput, CopiesRows) {
  constexpr std::uint8_t kGap = GuardedBuffer::kCanary;
  EXPECT_EQ(must(copied(byte_kernel(6), 5, {2, 0}, 11)),
            (ByteList{10, 11, 12, 13, 14, kGap, 0, 1, 2, 3, 4}));
  EXPECT_EQ(must(copied(byte_kernel(2), 5, {2, 0}, 4)), (ByteList{10, 11, 0, 1}));
  EXPECT_EQ(must(copied(narrow_byte_kernel(4), 5, {2, 0}, 10)),
            (ByteList{10, 11, 12, 13, 14, 0, 1, 2, 3, 4}));
  EXPECT_EQ(must(copied(byte_kernel(1), 5, Ids(40, 1), 40)), ByteList(40, 5));
}

TEST(CompatByteOutput, RefusesWhatIsNoCopy) {
  EXPECT_TRUE(fails_with(copied(narrow_byte_kernel(4), 5, {0, 3}, 10), "lookup 1: index 3",
                         StatusCode::bad_index));
  EXPECT_TRUE(fails_with(copied(byte_kernel(5), 5, {-1}, 5), "index -1", StatusCode::bad_index));
  EXPECT_TRUE(fails_with(copied(byte_kernel(5, false), 5, {0}, 5), "no_bag"));
  EXPECT_TRUE(fails_with(copied(byte_kernel(0), 5, {0}, 5), "output_stride is 0"));
  EXPECT_TRUE(fails_with(copied(narrow_byte_kernel(2), 5, {0}, 5), "output_bit_rate is 2"));
  const auto from_floats = fbgemm::GenerateEmbeddingSpMDMWithStrides<float, int, int, std::uint8_t>(
      1, false, false, 16, false, true, -1, -1, true, true);
  EXPECT_FALSE(from_floats(0, 0, 0, nullptr, nullptr, nullptr, nullptr, nullptr));
  EXPECT_TRUE(fails_with(fbgemm::last_error(), "a copy of quantized rows"));
}

TEST(CompatOutputBitRate, MustMatchFloatsOnlyWithoutBags) {
  // Two 4-bit codes, 1 and 2, with a scale of 1 and a bias of 0.
  const ByteList row = {0x21, 0x00, 0x3c, 0x00, 0x00};
  std::array<float, 2> out{};
  const auto run = [&](bool no_bag, int output_bit_rate) {
    return fbgemm::GenerateEmbeddingSpMDMNBitWithStrides<int, int, float>(
        4, 2, false, false, 16, false, true, -1, -1, true, false, no_bag, output_bit_rate)(
        1, 1, 1, row.data(), Ids{0}.data(), Ids{0, 1}.data(), nullptr, out.data());
  };
  EXPECT_TRUE(run(false, 4));
  EXPECT_EQ(std::exchange(out, {}), (std::array<float, 2>{1, 2}));
  EXPECT_TRUE(run(true, 32));
  EXPECT_EQ(out, (std::array<float, 2>{1, 2}));
  EXPECT_FALSE(run(true, 16));
  EXPECT_TRUE(fails_with(fbgemm::last_error(), "output_bit_rate is 16, but OutType has 32 bits"));
}

}  // namespace
}  // namespace quantjit::test
