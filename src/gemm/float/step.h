#pragma once

#include <span>

#include "gemm/tile.h"
#include "jit/emitter.h"

namespace quantjit::jit {

/// How many channels one step of the float product takes.
constexpr std::size_t kFloatStep = 4;

/// Adds to the tile the products of `depth` inputs of each row, at most kFloatStep, with as many
/// rows of packed weights. Every sum takes its products in the order of the inputs.
void add_outer_products(Emitter& e, const Tile& sums, std::span<const Mem> inputs, Mem weights,
                        FloatType weight_type, std::size_t depth);

}  // namespace quantjit::jit
