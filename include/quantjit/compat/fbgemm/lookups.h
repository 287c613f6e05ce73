// A part of <quantjit/compat/fbgemm.h>: the functions of FBGEMM's FbgemmEmbedding.h. Each
// `Generate` function is cheap enough to call on every request: the kernels for the first 1,024
// sets of parameters are found without a lock, and later ones take some microseconds. QUANTJIT_ISA
// is read at the first call only.
//
// With `OutType = uint8_t` and `no_bag`, a kernel copies each index's row as it is. An 8-bit row is
// cut to `output_stride` bytes. A 4- or 2-bit row needs an `output_bit_rate` equal to its own, and
// is copied with the table's stride. Any other use of that type returns false. With float output
// and `no_bag`, `output_bit_rate` must be -1 or the bits of `OutType`.
#pragma once

#include <cstdint>

#include <quantjit/compat/fbgemm/kernel.h>

// NOLINTBEGIN(readability-identifier-naming): the names are FBGEMM's
namespace quantjit::fbgemm {

/// The reason for the last time that a kernel returned false on this thread.
QUANTJIT_API Status last_error();

template <typename InType, typename IndexType, typename OffsetType = std::int32_t,
          typename OutType = float>
class EmbeddingSpMDMKernelSignature {
 public:
  /// `bool(output_size, index_size, data_size, input, indices, offsets_or_lengths, weights, out)`
  using Type = detail::Generated<InType, IndexType, OffsetType, OutType>;
};

template <typename InType, typename IndexType, typename OffsetType = std::int32_t>
class EmbeddingSpMDMRowWiseSparseKernelSignature {
 public:
  /// As above, but `data_size` counts the rows before pruning, and `compressed_indices_table`
  /// follows.
  using Type = detail::GeneratedSparse<InType, IndexType, OffsetType>;
};

template <typename InType, typename IndexType, typename OffsetType = std::int32_t,
          typename OutType = float, bool THREAD_LOCAL = false>
detail::Generated<InType, IndexType, OffsetType, OutType> GenerateEmbeddingSpMDMWithStrides(
    std::int64_t block_size, bool has_weight, bool normalize_by_lengths, int prefetch = 16,
    bool is_weight_positional = false, bool use_offsets = true, std::int64_t output_stride = -1,
    std::int64_t input_stride = -1, bool scale_bias_last = true, bool no_bag = false,
    bool is_bf16_out = false, bool is_bf16_in = false) {
  detail::Config config{.block_size = block_size,
                        .output_stride = output_stride,
                        .input_stride = input_stride,
                        .bit_rate = detail::bit_rate<InType>(),
                        .has_weight = has_weight,
                        .normalize_by_lengths = normalize_by_lengths,
                        .prefetches = prefetch > 0,
                        .is_weight_positional = is_weight_positional,
                        .use_offsets = use_offsets,
                        .scale_bias_last = scale_bias_last,
                        .no_bag = no_bag,
                        .is_bf16_in = is_bf16_in || detail::kIsBfloat16<InType>};
  config.set_output<OutType>(is_bf16_out);
  return detail::make_function<detail::Generated<InType, IndexType, OffsetType, OutType>, IndexType,
                               OffsetType>(config);
}

template <typename InType, typename IndexType, typename OffsetType = std::int32_t,
          typename OutType = float, bool THREAD_LOCAL = false>
detail::Generated<InType, IndexType, OffsetType, OutType> GenerateEmbeddingSpMDM(
    std::int64_t block_size, bool has_weight, bool normalize_by_lengths, int prefetch = 16,
    bool is_weight_positional = false, bool use_offsets = true, bool is_bf16_out = false,
    bool is_bf16_in = false) {
  return GenerateEmbeddingSpMDMWithStrides<InType, IndexType, OffsetType, OutType>(
      block_size, has_weight, normalize_by_lengths, prefetch, is_weight_positional, use_offsets, -1,
      -1, true, false, is_bf16_out, is_bf16_in);
}

template <typename IndexType, typename OffsetType = std::int32_t, typename OutType = float,
          bool THREAD_LOCAL = false>
detail::Generated<std::uint8_t, IndexType, OffsetType, OutType>
GenerateEmbeddingSpMDMNBitWithStrides(int input_bit_rate, std::int64_t block_size, bool has_weight,
                                      bool normalize_by_lengths, int prefetch = 16,
                                      bool is_weight_positional = false, bool use_offsets = true,
                                      std::int64_t output_stride = -1,
                                      std::int64_t input_stride = -1, bool scale_bias_last = true,
                                      bool is_bf16_out = false, bool no_bag = false,
                                      int output_bit_rate = -1) {
  detail::Config config{.block_size = block_size,
                        .output_stride = output_stride,
                        .input_stride = input_stride,
                        .bit_rate = input_bit_rate,
                        .output_bit_rate = output_bit_rate,
                        .has_weight = has_weight,
                        .normalize_by_lengths = normalize_by_lengths,
                        .prefetches = prefetch > 0,
                        .is_weight_positional = is_weight_positional,
                        .use_offsets = use_offsets,
                        .scale_bias_last = scale_bias_last,
                        .no_bag = no_bag,
                        .is_n_bit = true};
  config.set_output<OutType>(is_bf16_out);
  return detail::make_function<detail::Generated<std::uint8_t, IndexType, OffsetType, OutType>,
                               IndexType, OffsetType>(config);
}

template <typename IndexType, typename OffsetType = std::int32_t, typename OutType = float>
detail::Generated<std::uint8_t, IndexType, OffsetType, OutType> GenerateEmbeddingSpMDMNBit(
    int bit_rate, std::int64_t block_size, bool has_weight, bool normalize_by_lengths,
    int prefetch = 16, bool is_weight_positional = false, bool use_offsets = true) {
  return GenerateEmbeddingSpMDMNBitWithStrides<IndexType, OffsetType, OutType>(
      bit_rate, block_size, has_weight, normalize_by_lengths, prefetch, is_weight_positional,
      use_offsets);
}

template <typename InType, typename IndexType, typename OffsetType = std::int32_t>
detail::GeneratedSparse<InType, IndexType, OffsetType> GenerateEmbeddingSpMDMRowWiseSparse(
    std::int64_t block_size, bool has_weight, bool normalize_by_lengths, int prefetch = 16,
    bool is_weight_positional = false, bool use_offsets = true) {
  detail::Config config{.block_size = block_size,
                        .bit_rate = detail::bit_rate<InType>(),
                        .has_weight = has_weight,
                        .normalize_by_lengths = normalize_by_lengths,
                        .prefetches = prefetch > 0,
                        .is_weight_positional = is_weight_positional,
                        .use_offsets = use_offsets,
                        .is_bf16_in = detail::kIsBfloat16<InType>,
                        .is_row_wise_sparse = true};
  return detail::make_function<detail::GeneratedSparse<InType, IndexType, OffsetType>, IndexType,
                               OffsetType>(config);
}

template <typename IndexType, typename OffsetType = std::int32_t>
detail::GeneratedSparse<std::uint8_t, IndexType, OffsetType>
GenerateEmbeddingSpMDMNBitRowWiseSparse(int bit_rate, std::int64_t block_size, bool has_weight,
                                        bool normalize_by_lengths, int prefetch = 16,
                                        bool is_weight_positional = false,
                                        bool use_offsets = true) {
  detail::Config config{.block_size = block_size,
                        .bit_rate = bit_rate,
                        .has_weight = has_weight,
                        .normalize_by_lengths = normalize_by_lengths,
                        .prefetches = prefetch > 0,
                        .is_weight_positional = is_weight_positional,
                        .use_offsets = use_offsets,
                        .is_n_bit = true,
                        .is_row_wise_sparse = true};
  return detail::make_function<detail::GeneratedSparse<std::uint8_t, IndexType, OffsetType>,
                               IndexType, OffsetType>(config);
}

/// `exponent_bits` is 0 to 7, and `exponent_bias` 0 to 253. As in FBGEMM, every code is a number,
/// so 0x7f is 480 by default, where the native `float8_e4m3` has NaN. The kernel applies weights
/// whenever a call gives them.
template <typename IndexType, typename OffsetType = std::int32_t, typename OutType = float>
detail::Generated<std::uint8_t, IndexType, OffsetType, OutType>
GenerateEmbeddingSpMDMFP8WithStrides(std::int64_t block_size, bool normalize_by_lengths,
                                     bool is_weight_positional = false, bool use_offsets = true,
                                     std::int64_t output_stride = -1,
                                     std::int64_t input_stride = -1, int exponent_bits = 4,
                                     int exponent_bias = 7, bool is_bf16_out = false) {
  detail::Config config{.block_size = block_size,
                        .output_stride = output_stride,
                        .input_stride = input_stride,
                        .exponent_bits = exponent_bits,
                        .exponent_bias = exponent_bias,
                        .has_weight = true,
                        .normalize_by_lengths = normalize_by_lengths,
                        .is_weight_positional = is_weight_positional,
                        .use_offsets = use_offsets,
                        .is_float8 = true};
  config.set_output<OutType>(is_bf16_out);
  return detail::make_function<detail::Generated<std::uint8_t, IndexType, OffsetType, OutType>,
                               IndexType, OffsetType>(config);
}

namespace detail {

struct Remap {
  std::int32_t offsets_numel;
  const void* indices;
  const std::int32_t* mapping;
  const void* offsets;
  const float* weights;
  void* out_indices;
  void* out_offsets;
  float* out_weights;
};
QUANTJIT_API Status remap(const Remap& request, IndexType type);

}  // namespace detail

/// Replaces each index by its entry in the mapping, and drops those whose entry is -1. After an
/// error in the result's `status`, all of `out_offsets` is -1, which a kernel refuses.
template <typename IndexType>
detail::Outcome compressed_indices_remap(std::int32_t offsets_numel, const IndexType* indices,
                                         const std::int32_t* compressed_indices_mapping,
                                         const IndexType* offsets, const float* weights,
                                         IndexType* out_indices, IndexType* out_offsets,
                                         float* out_weights) {
  return {detail::remap({offsets_numel, indices, compressed_indices_mapping, offsets, weights,
                         out_indices, out_offsets, out_weights},
                        quantjit::detail::type_of(indices))};
}

}  // namespace quantjit::fbgemm
// NOLINTEND(readability-identifier-naming)
