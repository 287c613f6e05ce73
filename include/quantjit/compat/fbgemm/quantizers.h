// A part of <quantjit/compat/fbgemm.h>: the row-wise quantizers of FBGEMM's QuantUtils.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include <quantjit/compat/fbgemm/types.h>
#include <quantjit/export.h>

// NOLINTBEGIN(readability-identifier-naming): the names are FBGEMM's
namespace quantjit::fbgemm {

/// `rowwise_min_max` has this many values for each row. Passing it selects slower, scalar code.
constexpr int kRowwiseMinMaxNumCols = 2;

namespace detail {

struct Rows {
  int bit_rate;
  bool is_n_bit;
  const void* input;
  std::size_t rows;
  int columns;
  void* output;
  FloatType float_type;
  bool is_ref = false;  ///< The arithmetic is that of FBGEMM's `Ref` form.
};
QUANTJIT_API Status quantize(const Rows& rows, const void* rowwise_min_max);
QUANTJIT_API Status dequantize(const Rows& rows, bool scale_bias_last, FloatType scale_bias_type);

}  // namespace detail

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

template <typename OutputType, bool is_uint16_t_of_type_bf16 = false>
detail::Outcome FusedNBitRowwiseQuantizedSBHalfToFloatOrHalf(int bit_rate,
                                                             const std::uint8_t* input,
                                                             std::size_t input_rows,
                                                             int input_columns, OutputType* output,
                                                             bool scale_bias_last = true) {
  return {detail::dequantize({bit_rate, true, input, input_rows, input_columns, output,
                              detail::float_type<OutputType>(is_uint16_t_of_type_bf16)},
                             scale_bias_last, FloatType::float16)};
}

// FBGEMM's `Ref` forms differ from the others in two ways, and so do these. A minimum of zero takes
// the sign of the row's first zero, and `scale * code + bias` is rounded twice.

template <typename InputType>
detail::Outcome FloatOrHalfToFused8BitRowwiseQuantizedSBFloatRef(const InputType* input,
                                                                 std::size_t input_rows,
                                                                 int input_columns,
                                                                 std::uint8_t* output) {
  return {detail::quantize(
      {8, false, input, input_rows, input_columns, output, detail::float_type<InputType>(), true},
      nullptr)};
}

template <typename InputType>
detail::Outcome FloatOrHalfToFusedNBitRowwiseQuantizedSBHalfRef(int bit_rate,
                                                                const InputType* input,
                                                                std::size_t input_rows,
                                                                int input_columns,
                                                                std::uint8_t* output) {
  return {detail::quantize({bit_rate, true, input, input_rows, input_columns, output,
                            detail::float_type<InputType>(), true},
                           nullptr)};
}

template <typename OutputType, bool is_uint16_t_of_type_bf16 = false>
detail::Outcome Fused8BitRowwiseQuantizedSBFloatToFloatOrHalfRef(
    const std::uint8_t* input, std::size_t input_rows, int input_columns, OutputType* output,
    bool scale_bias_last = true, bool quant_padding_float_type = true) {
  return {detail::dequantize({8, false, input, input_rows, input_columns, output,
                              detail::float_type<OutputType>(is_uint16_t_of_type_bf16), true},
                             scale_bias_last,
                             quant_padding_float_type ? FloatType::float32 : FloatType::float16)};
}

/// A narrow code times an fp16 scale is exact, so this one has no arithmetic of its own.
template <typename OutputType, bool is_uint16_t_of_type_bf16 = false>
detail::Outcome FusedNBitRowwiseQuantizedSBHalfToFloatOrHalfRef(
    int bit_rate, const std::uint8_t* input, std::size_t input_rows, int input_columns,
    OutputType* output, bool scale_bias_last = true) {
  return FusedNBitRowwiseQuantizedSBHalfToFloatOrHalf<OutputType, is_uint16_t_of_type_bf16>(
      bit_rate, input, input_rows, input_columns, output, scale_bias_last);
}

}  // namespace quantjit::fbgemm
// NOLINTEND(readability-identifier-naming)
