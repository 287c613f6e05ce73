// The operands of AMX's instructions, for a product of 32 x 32 bytes. `half` is 0 for its upper
// rows, and `vector` is 0 for its left columns.
#pragma once

#include "jit/x86/tiles.h"
#include "jit/x86/vector_emitter.h"

namespace quantjit::jit {

inline x86::Tmm sum_tile(std::size_t half, std::size_t vector) {
  return x86::tmm(static_cast<std::uint32_t>(kFirstSumTile + 2 * half + vector));
}
inline x86::Tmm code_tile(std::size_t half) {
  return x86::tmm(static_cast<std::uint32_t>(kFirstCodeTile + half));
}
inline x86::Tmm weight_tile(std::size_t vector) {
  return x86::tmm(static_cast<std::uint32_t>(kFirstWeightTile + vector));
}

/// A tile's address names its stride by a register, so this sets the scratch register.
inline x86::Mem tile_at(X86Emitter& x, Mem first, std::size_t stride) {
  x.assembler().mov(X86Emitter::kScratch, stride);
  return x86::ptr(X86Emitter::native(first.base), X86Emitter::kScratch, 0,
                  static_cast<std::int32_t>(first.offset));
}

}  // namespace quantjit::jit
