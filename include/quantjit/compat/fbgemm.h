// FBGEMM's embedding functions, with its parameters and its order of arithmetic. To switch, include
// this header and write `namespace fbgemm = quantjit::fbgemm;`. docs/migration.md lists the
// differences.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <type_traits>

#include <quantjit/export.h>
#include <quantjit/status.h>
#include <quantjit/types.h>

// NOLINTBEGIN(readability-identifier-naming): the names are FBGEMM's
namespace quantjit::fbgemm {

using float16 = std::uint16_t;
using bfloat16 = std::uint16_t;

/// The reason for the last time that a kernel returned false on this thread.
QUANTJIT_API Status last_error();

template <typename InType, typename IndexType, typename OffsetType = std::int32_t,
          typename OutType = float>
class EmbeddingSpMDMKernelSignature {
 public:
  using Type =
      std::function<bool(std::int64_t output_size, std::int64_t index_size, std::int64_t data_size,
                         const InType* input, const IndexType* indices,
                         const OffsetType* offsets_or_lengths, const float* weights, OutType* out)>;
};

template <typename InType, typename IndexType, typename OffsetType = std::int32_t>
class EmbeddingSpMDMRowWiseSparseKernelSignature {
 public:
  using Type = std::function<bool(
      std::int64_t output_size, std::int64_t index_size, std::int64_t uncompressed_data_size,
      const InType* input, const IndexType* indices, const OffsetType* offsets_or_lengths,
      const float* weights, float* out, const std::int32_t* compressed_indices_table)>;
};

namespace detail {

struct Config {
  int bit_rate;  ///< Of an element of the table.
  std::int64_t block_size;
  bool has_weight;
  bool normalize_by_lengths;
  int prefetch;
  bool is_weight_positional;
  bool use_offsets;
  std::int64_t output_stride = -1;
  std::int64_t input_stride = -1;
  bool scale_bias_last = true;
  bool no_bag = false;
  bool is_bf16_in = false;
  bool is_n_bit = false;
  bool is_row_wise_sparse = false;
  int output_bit_rate = -1;
  FloatType out_type = FloatType::float32;
  IndexType index_type = IndexType::int32;
  IndexType offset_type = IndexType::int32;
};

struct Call {
  std::int64_t output_size;
  std::int64_t index_size;
  std::int64_t data_size;
  const void* input;
  const void* indices;
  const void* offsets_or_lengths;
  const float* weights;
  void* out;
  const std::int32_t* compressed_indices_table;
};

class Kernel;
QUANTJIT_API std::shared_ptr<const Kernel> generate(const Config& config);
QUANTJIT_API bool run(const Kernel* kernel, const Call& call);

struct Rows {
  int bit_rate;
  bool is_n_bit;
  const void* input;
  std::size_t rows;
  int columns;
  void* output;
  FloatType float_type;
};
QUANTJIT_API Status quantize(const Rows& rows, const void* rowwise_min_max);
QUANTJIT_API Status dequantize(const Rows& rows, bool scale_bias_last, FloatType scale_bias_type);

/// FBGEMM's quantizers return `void`, so unlike a Status this may be ignored without a warning.
struct Outcome {
  Status status;
};

template <typename T>
constexpr FloatType float_type(bool is_bf16 = false) {
  static_assert(std::is_same_v<T, float> || std::is_same_v<T, std::uint16_t>,
                "the type must be float, or uint16_t for fp16 and bf16");
  if (std::is_same_v<T, float>) return FloatType::float32;
  return is_bf16 ? FloatType::bfloat16 : FloatType::float16;
}

template <typename InType>
constexpr int bit_rate() {
  if constexpr (std::is_same_v<InType, std::uint8_t>) {
    return 8;
  } else {
    return static_cast<int>(8 * size_of(float_type<InType>()));
  }
}

/// Converts to either kernel signature.
template <typename Index, typename Offset>
auto make_function(Config config) {
  config.index_type = quantjit::detail::type_of(static_cast<const Index*>(nullptr));
  config.offset_type = quantjit::detail::type_of(static_cast<const Offset*>(nullptr));
  return
      [kernel = generate(config)](std::int64_t output_size, std::int64_t index_size,
                                  std::int64_t data_size, const void* input, const Index* indices,
                                  const Offset* offsets_or_lengths, const float* weights, void* out,
                                  const std::int32_t* compressed_indices_table = nullptr) {
        return run(kernel.get(), {output_size, index_size, data_size, input, indices,
                                  offsets_or_lengths, weights, out, compressed_indices_table});
      };
}

}  // namespace detail

template <typename InType, typename IndexType, typename OffsetType = std::int32_t,
          typename OutType = float, bool THREAD_LOCAL = false>
typename EmbeddingSpMDMKernelSignature<InType, IndexType, OffsetType, OutType>::Type
GenerateEmbeddingSpMDMWithStrides(std::int64_t block_size, bool has_weight,
                                  bool normalize_by_lengths, int prefetch = 16,
                                  bool is_weight_positional = false, bool use_offsets = true,
                                  std::int64_t output_stride = -1, std::int64_t input_stride = -1,
                                  bool scale_bias_last = true, bool no_bag = false,
                                  bool is_bf16_out = false, bool is_bf16_in = false) {
  detail::Config config{detail::bit_rate<InType>(),
                        block_size,
                        has_weight,
                        normalize_by_lengths,
                        prefetch,
                        is_weight_positional,
                        use_offsets,
                        output_stride,
                        input_stride,
                        scale_bias_last,
                        no_bag,
                        is_bf16_in};
  config.out_type = detail::float_type<OutType>(is_bf16_out);
  return detail::make_function<IndexType, OffsetType>(config);
}

template <typename InType, typename IndexType, typename OffsetType = std::int32_t,
          typename OutType = float, bool THREAD_LOCAL = false>
typename EmbeddingSpMDMKernelSignature<InType, IndexType, OffsetType, OutType>::Type
GenerateEmbeddingSpMDM(std::int64_t block_size, bool has_weight, bool normalize_by_lengths,
                       int prefetch = 16, bool is_weight_positional = false,
                       bool use_offsets = true, bool is_bf16_out = false, bool is_bf16_in = false) {
  return GenerateEmbeddingSpMDMWithStrides<InType, IndexType, OffsetType, OutType>(
      block_size, has_weight, normalize_by_lengths, prefetch, is_weight_positional, use_offsets, -1,
      -1, true, false, is_bf16_out, is_bf16_in);
}

template <typename IndexType, typename OffsetType = std::int32_t, typename OutType = float,
          bool THREAD_LOCAL = false>
typename EmbeddingSpMDMKernelSignature<std::uint8_t, IndexType, OffsetType, OutType>::Type
GenerateEmbeddingSpMDMNBitWithStrides(int input_bit_rate, std::int64_t block_size, bool has_weight,
                                      bool normalize_by_lengths, int prefetch = 16,
                                      bool is_weight_positional = false, bool use_offsets = true,
                                      std::int64_t output_stride = -1,
                                      std::int64_t input_stride = -1, bool scale_bias_last = true,
                                      bool is_bf16_out = false, bool no_bag = false,
                                      int output_bit_rate = -1) {
  detail::Config config{input_bit_rate, block_size,           has_weight,  normalize_by_lengths,
                        prefetch,       is_weight_positional, use_offsets, output_stride,
                        input_stride,   scale_bias_last,      no_bag};
  config.is_n_bit = true;
  config.output_bit_rate = output_bit_rate;
  config.out_type = detail::float_type<OutType>(is_bf16_out);
  return detail::make_function<IndexType, OffsetType>(config);
}

template <typename IndexType, typename OffsetType = std::int32_t, typename OutType = float>
typename EmbeddingSpMDMKernelSignature<std::uint8_t, IndexType, OffsetType, OutType>::Type
GenerateEmbeddingSpMDMNBit(int bit_rate, std::int64_t block_size, bool has_weight,
                           bool normalize_by_lengths, int prefetch = 16,
                           bool is_weight_positional = false, bool use_offsets = true) {
  return GenerateEmbeddingSpMDMNBitWithStrides<IndexType, OffsetType, OutType>(
      bit_rate, block_size, has_weight, normalize_by_lengths, prefetch, is_weight_positional,
      use_offsets);
}

template <typename InType, typename IndexType, typename OffsetType = std::int32_t>
typename EmbeddingSpMDMRowWiseSparseKernelSignature<InType, IndexType, OffsetType>::Type
GenerateEmbeddingSpMDMRowWiseSparse(std::int64_t block_size, bool has_weight,
                                    bool normalize_by_lengths, int prefetch = 16,
                                    bool is_weight_positional = false, bool use_offsets = true) {
  detail::Config config{
      detail::bit_rate<InType>(), block_size, has_weight, normalize_by_lengths, prefetch,
      is_weight_positional,       use_offsets};
  config.is_row_wise_sparse = true;
  return detail::make_function<IndexType, OffsetType>(config);
}

template <typename IndexType, typename OffsetType = std::int32_t>
typename EmbeddingSpMDMRowWiseSparseKernelSignature<std::uint8_t, IndexType, OffsetType>::Type
GenerateEmbeddingSpMDMNBitRowWiseSparse(int bit_rate, std::int64_t block_size, bool has_weight,
                                        bool normalize_by_lengths, int prefetch = 16,
                                        bool is_weight_positional = false,
                                        bool use_offsets = true) {
  detail::Config config{bit_rate, block_size,           has_weight, normalize_by_lengths,
                        prefetch, is_weight_positional, use_offsets};
  config.is_n_bit = true;
  config.is_row_wise_sparse = true;
  return detail::make_function<IndexType, OffsetType>(config);
}

// The result of each function below has a member `status`. A row that cannot be represented is
// named there, and stored so that it reads as NaN; all other rows are still written.

template <typename InputType>
detail::Outcome FloatOrHalfToFused8BitRowwiseQuantizedSBFloat(
    const InputType* input, std::size_t input_rows, int input_columns, std::uint8_t* output,
    const InputType* rowwise_min_max = nullptr) {
  return {detail::quantize(
      {8, false, input, input_rows, input_columns, output, detail::float_type<InputType>()},
      rowwise_min_max)};
}

template <typename InputType>
detail::Outcome FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(
    int bit_rate, const InputType* input, std::size_t input_rows, int input_columns,
    std::uint8_t* output, const InputType* rowwise_min_max = nullptr) {
  return {detail::quantize(
      {bit_rate, true, input, input_rows, input_columns, output, detail::float_type<InputType>()},
      rowwise_min_max)};
}

template <typename OutputType, bool is_uint16_t_of_type_bf16 = false>
detail::Outcome Fused8BitRowwiseQuantizedSBFloatToFloatOrHalf(
    const std::uint8_t* input, std::size_t input_rows, int input_columns, OutputType* output,
    bool scale_bias_last = true, bool quant_padding_float_type = true) {
  return {detail::dequantize({8, false, input, input_rows, input_columns, output,
                              detail::float_type<OutputType>(is_uint16_t_of_type_bf16)},
                             scale_bias_last,
                             quant_padding_float_type ? FloatType::float32 : FloatType::float16)};
}

template <typename OutputType>
detail::Outcome FusedNBitRowwiseQuantizedSBHalfToFloatOrHalf(int bit_rate,
                                                             const std::uint8_t* input,
                                                             std::size_t input_rows,
                                                             int input_columns, OutputType* output,
                                                             bool scale_bias_last = true) {
  return {detail::dequantize(
      {bit_rate, true, input, input_rows, input_columns, output, detail::float_type<OutputType>()},
      scale_bias_last, FloatType::float16)};
}

}  // namespace quantjit::fbgemm
// NOLINTEND(readability-identifier-naming)
