// What a kernel that reads a table's rows is specialised to.
#pragma once

#include <bit>
#include <vector>

#include "cuda/program.h"
#include "ref/row_geometry.h"

namespace quantjit {

/// Of every row's values and terms, up to the widest load of 16 bytes.
inline std::size_t row_alignment(const ref::RowGeometry& row, const std::uint8_t* table) {
  const std::size_t all = 16 | reinterpret_cast<std::uintptr_t>(table) | row.stride |
                          row.values_offset | row.bytes_of(row.dim);
  return std::size_t{1} << std::countr_zero(all);
}

/// A lane reads `values` adjacent ones at a time. `more` is the kernel's own constants.
inline std::vector<cuda::Constant> row_constants(const ref::RowGeometry& row, std::size_t alignment,
                                                 std::size_t values,
                                                 std::initializer_list<cuda::Constant> more) {
  std::vector<cuda::Constant> all = {{"kDim", row.dim},
                                     {"kBits", row.bits},
                                     {"kFloatType", row.float_type},
                                     {"kFloat8ExponentBits", row.float8.exponent_bits},
                                     {"kHasInlineTerms", row.has_inline_terms()},
                                     {"kValuesOffset", row.values_offset},
                                     {"kTermsOffset", row.terms_offset},
                                     {"kStride", row.stride},
                                     {"kAlignment", alignment},
                                     {"kValues", values}};
  for (const cuda::Constant& constant : more) all.push_back(constant);
  return all;
}

}  // namespace quantjit
