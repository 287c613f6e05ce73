// On AArch64, FBGEMM comes in a wheel without headers. These are the declarations that we call.
#pragma once

#include <cstdint>
#include <functional>

// NOLINTBEGIN(readability-identifier-naming): these are FBGEMM's names
namespace fbgemm {

template <class In, class Index, class Offset, class Out>
struct EmbeddingSpMDMKernelSignature {
  using Type = std::function<bool(std::int64_t, std::int64_t, std::int64_t, const In*, const Index*,
                                  const Offset*, const float*, Out*)>;
};

template <class In, class Index, class Offset, class Out, bool kThreadLocal = false>
typename EmbeddingSpMDMKernelSignature<In, Index, Offset, Out>::Type
GenerateEmbeddingSpMDMWithStrides(std::int64_t dim, bool has_weight, bool takes_mean, int prefetch,
                                  bool is_positional, bool uses_offsets, std::int64_t out_stride,
                                  std::int64_t in_stride = -1, bool has_terms_last = true,
                                  bool has_no_bags = false, bool gives_bf16 = false,
                                  bool takes_bf16 = false);

template <class Index, class Offset, class Out, bool kThreadLocal = false>
typename EmbeddingSpMDMKernelSignature<std::uint8_t, Index, Offset, Out>::Type
GenerateEmbeddingSpMDMNBitWithStrides(int bits, std::int64_t dim, bool has_weight, bool takes_mean,
                                      int prefetch, bool is_positional, bool uses_offsets,
                                      std::int64_t out_stride, std::int64_t in_stride = -1,
                                      bool has_terms_last = true, bool gives_bf16 = false,
                                      bool has_no_bags = false, int out_bits = -1);

template <class Index, class Offset, class Out>
typename EmbeddingSpMDMKernelSignature<std::uint8_t, Index, Offset, Out>::Type
GenerateEmbeddingSpMDMFP8WithStrides(std::int64_t dim, bool takes_mean, bool is_positional,
                                     bool uses_offsets, std::int64_t out_stride,
                                     std::int64_t in_stride, int exponent_bits, int exponent_bias,
                                     bool gives_bf16 = false);

bool fbgemmHasArmSve2Support();

}  // namespace fbgemm
// NOLINTEND(readability-identifier-naming)
