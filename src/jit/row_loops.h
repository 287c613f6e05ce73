// Loops over one contiguous row of floats, shared by the quantizers.
#pragma once

#include <functional>
#include <span>

#include "jit/emitter.h"

namespace quantjit::jit {

/// `count` floats at the address in `data`.
struct FloatRow {
  Gp data;
  FloatType type;
  std::size_t count;
};

/// A row's least and greatest value. Each register holds its result in all lanes.
struct RowRange {
  Vec min;
  Vec max;
  /// The sum of `value * -0` over the row, which answers two questions with one instruction. It is
  /// NaN if any value is not finite, and then `min` and `max` mean nothing. Otherwise it is +0 if
  /// any value has its sign bit set, and -0 if none has.
  Vec probe;
};

/// Takes three registers for the result, and borrows five more while it runs.
RowRange find_range(Emitter& e, const FloatRow& row);

/// Loads the row in blocks of up to four vectors. `use` gets each block, its number of values, and
/// its place in an output that starts at `out` and takes `out_bits` per value.
void for_blocks(Emitter& e, const FloatRow& row, Mem out, std::size_t out_bits,
                const std::function<void(std::span<const Vec>, std::size_t, Mem)>& use);

/// Jumps if the magnitude of lane 0 of `value` is `limit` or more, or is NaN.
void jump_unless_below(Emitter& e, Vec value, float limit, Label target);

}  // namespace quantjit::jit
