// Converts FBGEMM's bit rates and sizes to quantjit's row formats and sizes.
#pragma once

#include <cstdint>

#include <quantjit/compat/fbgemm.h>
#include <quantjit/embedding_table.h>

#include "base/checks.h"
#include "rows/table_spec.h"

namespace quantjit::fbgemm::detail {

inline RowFormat row_format(int bit_rate, bool is_n_bit, bool is_bf16 = false) {
  if (is_n_bit) {
    require(bit_rate == 2 || bit_rate == 4, "bit_rate is ", bit_rate, ", not 2 or 4");
    return bit_rate == 2 ? RowFormat::int2 : RowFormat::int4;
  }
  if (bit_rate == 16) return is_bf16 ? RowFormat::bfloat16 : RowFormat::float16;
  return bit_rate == 8 ? RowFormat::int8 : RowFormat::float32;
}

inline RowLayout row_layout(bool scale_bias_last) {
  return scale_bias_last ? RowLayout::pytorch : RowLayout::tbe;
}

inline std::size_t to_size(std::int64_t value, const char* name) {
  require(value >= 0, name, " is negative: ", value);
  return static_cast<std::size_t>(value);
}

inline ref::Float8Format float8_format(const Config& config) {
  require(config.exponent_bits >= 0 && config.exponent_bits <= 7, "exponent_bits is ",
          config.exponent_bits, ", not from 0 to 7");
  // With a larger bias, FBGEMM reads every code as zero or as garbage.
  require(config.exponent_bias >= 0 && config.exponent_bias <= 253, "exponent_bias is ",
          config.exponent_bias, ", not from 0 to 253");
  return {static_cast<unsigned>(config.exponent_bits), config.exponent_bias};
}

inline ref::RowGeometry row_geometry(const Config& config) {
  const std::size_t element_bytes =
      config.bit_rate > 8 ? to_size(config.bit_rate, "bit_rate") / 8 : 1;
  require(config.input_stride != 0, "input_stride is 0");
  const std::size_t stride =
      config.input_stride == -1 ? 0 : to_size(config.input_stride, "input_stride");
  ref::RowGeometry row = checked_geometry(
      {.dim = to_size(config.block_size, "block_size"),
       .format = config.is_float8 ? RowFormat::float8_e4m3
                                  : row_format(config.bit_rate, config.is_n_bit, config.is_bf16_in),
       .layout = row_layout(config.scale_bias_last),
       .row_stride = checked_product(stride, element_bytes, "input_stride")});
  if (config.is_float8) row.float8 = float8_format(config);
  return row;
}

inline std::size_t output_stride(const Config& config) {
  return to_size(config.output_stride == -1 ? config.block_size : config.output_stride,
                 "output_stride");
}

/// Without bags, each index gives a row of the output.
inline void require_index_per_row(const Call& call) {
  require(call.index_size >= call.output_size, "there are ", call.index_size, " indices for ",
          call.output_size, " output rows");
}

}  // namespace quantjit::fbgemm::detail
