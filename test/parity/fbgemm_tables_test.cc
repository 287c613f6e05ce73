// FP8 rows, an output of bytes and the remapping of indices, against the real FBGEMM.
#include <fbgemm/FbgemmEmbedding.h>

#include <numeric>

#include <quantjit/compat/fbgemm.h>

#include "support/embedding_case.h"
#include "support/expect.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

namespace ours = quantjit::fbgemm;
namespace theirs = ::fbgemm;

QUANTJIT_PER_ISA(FbgemmFloat8, tested_base_isas());

std::int64_t draw_signed(Random& random, std::int64_t low, std::int64_t high) {
  return low + static_cast<std::int64_t>(random.between(0, static_cast<std::size_t>(high - low)));
}

/// Some bags in a table of arbitrary bytes.
template <class Index>
struct ByteRequest {
  static constexpr std::int64_t kRows = 9;

  ByteRequest(Random& random, std::int64_t row_bytes)
      : table(static_cast<std::size_t>(kRows * row_bytes)) {
    for (std::uint8_t& byte : table) byte = static_cast<std::uint8_t>(random.bits());
    for (std::size_t bags = random.between(1, 6); bags > 0; --bags) {
      lengths.push_back(
          static_cast<Index>(random.between(bags == 1 ? 1 : 0, random.pick<std::size_t>({2, 40}))));
      offsets.push_back(offsets.back() + lengths.back());
    }
    indices.resize(static_cast<std::size_t>(offsets.back()));
    for (Index& index : indices) index = static_cast<Index>(random.between(0, kRows - 1));
    if (random.one_in(2)) weights = random.gaussians(indices.size());
  }

  template <class Out, class Kernel>
  GuardedBuffer run(const Kernel& kernel, std::int64_t rows, std::int64_t stride,
                    bool use_offsets) const {
    GuardedBuffer out(static_cast<std::size_t>(rows * stride) * sizeof(Out), Edge::back);
    EXPECT_TRUE(kernel(rows, std::ssize(indices), kRows,
                       guarded_copy(table, Edge::back).as().data(), indices.data(),
                       (use_offsets ? offsets : lengths).data(), weights_or_null(),
                       out.as<Out>().data()));
    return out;
  }

  const float* weights_or_null() const { return weights.empty() ? nullptr : weights.data(); }

  std::vector<std::uint8_t> table;
  std::vector<Index> offsets = {0};
  std::vector<Index> lengths;
  std::vector<Index> indices;
  std::vector<float> weights;
};

TEST_P(FbgemmFloat8, AllCodesOfAllFormatsGiveTheSameBits) {
  const IsaVariable isa(GetParam());
  std::vector<std::uint8_t> codes(256);
  std::iota(codes.begin(), codes.end(), 0);
  for (int bits = 0; bits <= 7; ++bits) {
    for (int bias = 0; bias <= 253; ++bias) {
      const auto values = [&](auto generate) {
        std::vector<float> out(codes.size());
        EXPECT_TRUE(generate(256, false, false, true, -1, -1, bits, bias, false)(
            1, 1, 1, codes.data(), std::array{0}.data(), std::array{0, 1}.data(), nullptr,
            out.data()));
        return out;
      };
      ASSERT_TRUE(same_bits(values(ours::GenerateEmbeddingSpMDMFP8WithStrides<int>),
                            values(theirs::GenerateEmbeddingSpMDMFP8WithStrides<int>)))
          << bits << " bits, bias " << bias;
    }
  }
}

template <class Index, class Out>
void compare_float8_bags(Random& random) {
  const auto dim = static_cast<std::int64_t>(draw_dim(random));
  const std::int64_t in_stride = dim + random.pick({0, 0, 3});
  const std::int64_t out_stride = dim + random.pick({0, 0, 5});
  const ByteRequest<Index> request(random, in_stride);
  const auto [bits, bias] = random.pick({std::pair{4, 7}, {4, 15}, {5, 15}, {3, 4}, {6, 31}});
  const bool is_bf16 = sizeof(Out) == 2 && random.one_in(2);
  const bool use_offsets = random.one_in(2);
  const auto arguments = std::tuple(dim, random.one_in(2), random.one_in(2), use_offsets,
                                    out_stride, in_stride, bits, bias, is_bf16);
  const auto pool = [&](auto generate) {
    return request.template run<Out>(std::apply(generate, arguments), std::ssize(request.lengths),
                                     out_stride, use_offsets);
  };
  const FloatType type = ours::detail::float_type<Out>(is_bf16);
  EXPECT_TRUE(same_bits(
      pool(ours::GenerateEmbeddingSpMDMFP8WithStrides<Index, Index, Out>).floats(type),
      pool(theirs::GenerateEmbeddingSpMDMFP8WithStrides<Index, Index, Out>).floats(type)));
}

TEST_P(FbgemmFloat8, BagsGiveTheSameBits) {
  const IsaVariable isa(GetParam());
  for_each_seed(400, compare_float8_bags<std::int32_t, float>);
  for_each_seed(400, compare_float8_bags<std::int64_t, std::uint16_t>);
}

TEST(FbgemmByteOutput, GivesTheSameBytes) {
  for_each_seed(400, [](Random& random) {
    using Index = std::int64_t;
    const std::int64_t dim = 2 * draw_signed(random, 1, 80);
    const bool is_last = random.one_in(2);
    const std::int64_t in_stride = random.one_in(2) ? -1 : dim + draw_signed(random, 8, 20);
    const std::int64_t out_stride = random.one_in(4) ? -1 : dim + draw_signed(random, 0, 20);
    const ByteRequest<Index> request(random, dim + 20);
    const auto copy = [&](auto generate, auto... arguments) {
      const GuardedBuffer out = request.run<std::uint8_t>(
          generate(arguments...), std::ssize(request.indices), dim + 20, true);
      return std::vector(out.as().begin(), out.as().end());
    };
    const auto copy_int8 = [&](auto generate) {
      return copy(generate, dim, false, false, 16, false, true, out_stride, in_stride, is_last,
                  true, false, false);
    };
    const auto copy_int4 = [&](auto generate) {
      return copy(generate, 4, dim, false, false, 16, false, true, out_stride, in_stride, is_last,
                  false, true, 4);
    };
    EXPECT_EQ(
        copy_int8(
            ours::GenerateEmbeddingSpMDMWithStrides<std::uint8_t, Index, Index, std::uint8_t>),
        copy_int8(
            theirs::GenerateEmbeddingSpMDMWithStrides<std::uint8_t, Index, Index, std::uint8_t>));
    EXPECT_EQ(copy_int4(ours::GenerateEmbeddingSpMDMNBitWithStrides<Index, Index, std::uint8_t>),
              copy_int4(theirs::GenerateEmbeddingSpMDMNBitWithStrides<Index, Index, std::uint8_t>));
  });
}

TEST(FbgemmByteOutput, BagsIgnoreTheOutputBitRate) {
  Random random(1);
  const ByteRequest<int> request(random, 8);
  const auto pool = [&](auto generate) {
    return request.run<float>(
        generate(4, 8, false, false, 16, false, true, -1, -1, true, false, false, 4),
        std::ssize(request.lengths), 8, true);
  };
  EXPECT_TRUE(same_bits(
      pool(ours::GenerateEmbeddingSpMDMNBitWithStrides<int>).floats(FloatType::float32),
      pool(theirs::GenerateEmbeddingSpMDMNBitWithStrides<int>).floats(FloatType::float32)));
}

template <class Index>
void compare_remap(Random& random) {
  const ByteRequest<Index> request(random, 1);
  std::vector<std::int32_t> mapping(ByteRequest<Index>::kRows);
  for (std::int32_t& row : mapping) row = static_cast<std::int32_t>(draw_signed(random, -1, 2));
  const auto remap = [&](auto function) {
    std::vector<Index> indices(request.indices.size());
    std::vector<Index> offsets(request.offsets.size());
    std::vector<float> weights(request.weights.size());
    function(static_cast<std::int32_t>(offsets.size()), request.indices.data(), mapping.data(),
             request.offsets.data(), request.weights_or_null(), indices.data(), offsets.data(),
             weights.data());
    indices.resize(static_cast<std::size_t>(offsets.back()));
    weights.resize(std::min(weights.size(), indices.size()));
    return std::tuple(indices, offsets, weights);
  };
  EXPECT_EQ(remap(ours::compressed_indices_remap<Index>),
            remap(theirs::compressed_indices_remap<Index>));
}

TEST(FbgemmRemap, GivesTheSameLookups) {
  for_each_seed(300, compare_remap<std::int32_t>);
  for_each_seed(300, compare_remap<std::int64_t>);
}

}  // namespace
}  // namespace quantjit::test
