#pragma once

#include <cstdint>

#include "jit/kernel_cache.h"
#include "ref/row_geometry.h"

namespace quantjit::jit {

struct QuantizeArgs {
  const void* weights;
  std::uint8_t* packed;
  std::uint64_t rows;  ///< At least one.
};

/// The generated form of ref::quantize_row with `min_max`, over many rows. It returns how many it
/// finished: it stops at the rare row that it leaves to the reference, which is one that may have
/// to be refused or whose minimum is a zero of uncertain sign.
KernelPtr quantize_kernel(Isa isa, FloatType source, const ref::RowGeometry& geometry);

}  // namespace quantjit::jit
