#pragma once

#include "jit/row_loops.h"
#include "ref/float8.h"

namespace quantjit::jit {

/// The generated form of ref::to_float8, for a row whose magnitudes are all below the format's
/// limit.
void quantize_float8_row(Emitter& e, const FloatRow& row, const ref::Float8Format& format,
                         Gp packed);

}  // namespace quantjit::jit
