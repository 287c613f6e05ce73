#pragma once

#include <optional>

#include <quantjit/isa.h>

namespace quantjit {

/// The instruction set for a new plan. Fails if `requested` cannot run in this process.
IsaChoice choose_isa(std::optional<Isa> requested);

/// `isa` without its int8 extensions, for kernels that would be the same in all its variants.
constexpr Isa base_isa(Isa isa) {
  if (isa == Isa::avx512_vnni) return Isa::avx512;
  return isa == Isa::neon_dot || isa == Isa::neon_i8mm ? Isa::neon : isa;
}

}  // namespace quantjit
