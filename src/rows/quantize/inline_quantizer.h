#pragma once

#include "jit/row_loops.h"

namespace quantjit::jit {

/// The generated form of ref::quantize_inline_row, for a row of finite values with this range. It
/// overwrites the range's registers, and jumps to `refused` for a row that cannot be stored.
void quantize_inline_row(Emitter& e, const FloatRow& row, const RowRange& range, Gp packed,
                         Label refused);

}  // namespace quantjit::jit
