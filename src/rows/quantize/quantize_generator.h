#pragma once

#include <cstdint>

#include "jit/kernel_cache.h"
#include "ref/row_geometry.h"

namespace quantjit::jit {

struct QuantizeSpec {
  FloatType source = FloatType::float32;
  ref::RowGeometry row = {};
};

struct QuantizeArgs {
  const void* weights;
  std::uint8_t* packed;
  std::uint64_t rows;  ///< At least one.
};

/// The generated form of ref::quantize_row with `min_max`, over many rows. It returns how many rows
/// it finished. It stops early at two rare kinds of row, which the caller hands to the reference:
/// one that may have to be refused, and one whose minimum might be -0.
KernelPtr quantize_kernel(Isa isa, const QuantizeSpec& spec);

}  // namespace quantjit::jit

template <>
inline constexpr auto quantjit::kFields<quantjit::jit::QuantizeSpec> =
    fields(field("source", &jit::QuantizeSpec::source), field("", &jit::QuantizeSpec::row));
