#pragma once

#include <span>

#include "jit/emitter.h"

namespace quantjit::jit {

constexpr std::size_t kTransposedValues = 4;

/// Lane r of `values[k]` becomes float k of `rows[r]`, for each k below `count`. There are
/// kTransposedValues values, and as many rows as lanes. Each architecture has its own definition.
void load_transposed(Emitter& e, std::span<const Vec> values, std::span<const Mem> rows,
                     std::size_t count);

}  // namespace quantjit::jit
