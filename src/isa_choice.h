#pragma once

#include <optional>

#include <quantjit/isa.h>

#include "error.h"

namespace quantjit {

/// The instruction set for a new plan. Fails if `requested` cannot run in this process.
IsaChoice choose_isa(std::optional<Isa> requested);

/// The same, on the assumption that code may be mapped, which saves three system calls.
IsaChoice hope_for_isa(std::optional<Isa> requested);

/// Returns `make(isa)` for a call that has no plan, and so may come with every request. It asks the
/// system about executable memory only once a kernel has been refused.
template <class Make>
auto with_isa(std::optional<Isa> requested, Make make) {
  try {
    return make(hope_for_isa(requested).isa);
  } catch (const Failure& failure) {
    if (failure.status.code() != StatusCode::unsupported) throw;
    return make(choose_isa(requested).isa);
  }
}

/// `isa` without its int8 extensions, for kernels that would be the same in all its variants.
constexpr Isa base_isa(Isa isa) {
  if (isa == Isa::avx512_vnni) return Isa::avx512;
  return isa == Isa::neon_dot || isa == Isa::neon_i8mm ? Isa::neon : isa;
}

}  // namespace quantjit
