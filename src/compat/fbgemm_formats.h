// Converts FBGEMM's bit rates and sizes to quantjit's row formats and sizes.
#pragma once

#include <cstdint>

#include <quantjit/embedding_table.h>

#include "base/error.h"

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

}  // namespace quantjit::fbgemm::detail
