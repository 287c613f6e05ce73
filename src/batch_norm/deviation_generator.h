// The kernel behind batch norm's statistics. For each column of a matrix it sums, in fp64, the
// values' deviations from a shift, and the squares of those deviations.
#pragma once

#include "jit/kernel_cache.h"

namespace quantjit::jit {

struct DeviationSpec {
  bool is_contiguous() const { return columns == row_stride; }

  FloatType type = FloatType::float32;
  std::size_t columns = 0;
  std::size_t row_stride = 0;  ///< In elements.
};

struct DeviationArgs {
  const void* in;
  std::uint64_t rows;  ///< At least one.
  /// Each array has room for the columns, rounded up to 8. The kernel adds to the last two.
  const double* shifts;
  double* sums;
  double* squares;
  /// The kernel prefetches this many bytes ahead of what it reads. Contiguous rows are fetched in
  /// the order of their addresses, which memory serves faster than the kernel's own order.
  std::uint64_t prefetch_offset = 0;
};

KernelPtr deviation_kernel(Isa isa, const DeviationSpec& spec);

}  // namespace quantjit::jit

template <>
inline constexpr auto quantjit::kFields<quantjit::jit::DeviationSpec> =
    fields(field("type", &jit::DeviationSpec::type), field("columns", &jit::DeviationSpec::columns),
           field("row_stride", &jit::DeviationSpec::row_stride));
