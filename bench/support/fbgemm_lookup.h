// One table's lookups through FBGEMM's interface: the real one, or our compatibility header.
#pragma once

#include <array>
#include <functional>

#include <quantjit/compat/fbgemm.h>
#include <quantjit/embedding_table.h>

#include "ref/row_geometry.h"

#ifdef QUANTJIT_WITH_PEERS
#include <fbgemm/FbgemmEmbedding.h>
#elif defined(QUANTJIT_WITH_FBGEMM)
#include "support/fbgemm_on_arm.h"
#endif

namespace quantjit::bench {

template <class Index, class Out>
using FbgemmKernel =
    typename quantjit::fbgemm::EmbeddingSpMDMKernelSignature<std::uint8_t, Index, std::int32_t,
                                                             Out>::Type;

#ifdef QUANTJIT_WITH_FBGEMM
constexpr bool kHasFbgemm = true;
#else
constexpr bool kHasFbgemm = false;
#endif

/// FBGEMM's prefetch distance, in rows, is a parameter. Each case gives it the best of these.
constexpr std::array<int, 5> kFbgemmDistances = {0, 8, 16, 32, 64};

/// Checks that FBGEMM will take its vectorized path, and prints which. Under QUANTJIT_ISA=avx2 both
/// sides are held to AVX2, as they would be on a CPU with nothing wider.
void check_fbgemm();

/// Empty in a build without peers.
template <class Index, class Out>
FbgemmKernel<Index, Out> fbgemm_kernel([[maybe_unused]] const TableSpec& spec,
                                       [[maybe_unused]] bool weighted,
                                       [[maybe_unused]] int distance,
                                       [[maybe_unused]] std::int64_t out_stride = -1) {
#ifdef QUANTJIT_WITH_FBGEMM
  check_fbgemm();
  const auto dim = static_cast<std::int64_t>(spec.dim);
  if (const ref::RowGeometry row = ref::geometry_of(spec); row.is_float8()) {
    return ::fbgemm::GenerateEmbeddingSpMDMFP8WithStrides<Index, std::int32_t, Out>(
        dim, false, false, true, out_stride, -1, static_cast<int>(row.float8.exponent_bits),
        row.float8.bias);
  }
  if (spec.format == RowFormat::int8) {
    return ::fbgemm::GenerateEmbeddingSpMDMWithStrides<std::uint8_t, Index, std::int32_t, Out>(
        dim, weighted, false, distance, false, true, out_stride);
  }
  return ::fbgemm::GenerateEmbeddingSpMDMNBitWithStrides<Index, std::int32_t, Out>(
      spec.format == RowFormat::int4 ? 4 : 2, dim, weighted, false, distance, false, true,
      out_stride);
#else
  return {};
#endif
}

template <class Index, class Out>
FbgemmKernel<Index, Out> compat_kernel(const TableSpec& spec, bool weighted) {
  const auto dim = static_cast<std::int64_t>(spec.dim);
  if (const ref::RowGeometry row = ref::geometry_of(spec); row.is_float8()) {
    return quantjit::fbgemm::GenerateEmbeddingSpMDMFP8WithStrides<Index, std::int32_t, Out>(
        dim, false, false, true, -1, -1, static_cast<int>(row.float8.exponent_bits),
        row.float8.bias);
  }
  if (spec.format == RowFormat::int8) {
    return quantjit::fbgemm::GenerateEmbeddingSpMDM<std::uint8_t, Index, std::int32_t, Out>(
        dim, weighted, false);
  }
  return quantjit::fbgemm::GenerateEmbeddingSpMDMNBit<Index, std::int32_t, Out>(
      spec.format == RowFormat::int4 ? 4 : 2, dim, weighted, false);
}

}  // namespace quantjit::bench
