// A part of <quantjit/compat/fbgemm.h>: the types that its functions share.
#pragma once

#include <cstdint>
#include <type_traits>

#include <quantjit/status.h>
#include <quantjit/types.h>

// NOLINTBEGIN(readability-identifier-naming): the names are FBGEMM's
namespace quantjit::fbgemm {

using float16 = std::uint16_t;

// Newer FBGEMM tells bf16 from fp16 by the type alone, so the two must differ. Callers of an older
// one, such as PyTorch 2.10, take it for `uint16_t`, and define the macro.
#ifdef QUANTJIT_FBGEMM_UINT16_BFLOAT16
using bfloat16 = std::uint16_t;
#else
using bfloat16 = char16_t;
#endif

namespace detail {

/// FBGEMM's function returns `void`, so unlike a Status this may be ignored without a warning.
struct Outcome {
  Status status;
};

template <typename T>
constexpr bool kIsBfloat16 = std::is_same_v<T, char16_t>;

template <typename T>
constexpr FloatType float_type(bool is_bf16 = false) {
  static_assert(std::is_same_v<T, float> || std::is_same_v<T, std::uint16_t> || kIsBfloat16<T>,
                "the type must be float, or quantjit::fbgemm's float16 or bfloat16");
  if (std::is_same_v<T, float>) return FloatType::float32;
  return is_bf16 || kIsBfloat16<T> ? FloatType::bfloat16 : FloatType::float16;
}

}  // namespace detail
}  // namespace quantjit::fbgemm
// NOLINTEND(readability-identifier-naming)
