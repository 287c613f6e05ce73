// Picks the instruction set of a plan, from its options, the environment and the CPU.
#pragma once

#include <optional>

#include <quantjit/device.h>
#include <quantjit/isa.h>

#include "base/error.h"

namespace quantjit {

/// The instruction set for a new plan. Fails if `requested` cannot run in this process.
IsaChoice choose_isa(std::optional<Isa> requested);

/// The same for a plan on any device. One for a GPU needs no executable memory.
IsaChoice choose_isa(std::optional<Isa> requested, Device device);

/// Like `choose_isa`, but assumes that the process may map executable memory. Asking takes three
/// system calls.
IsaChoice choose_isa_without_probing(std::optional<Isa> requested);

/// Returns `make(isa)`, for a function that has no plan and so may be called on every request. It
/// asks the system about executable memory only after a kernel has been refused.
template <class Make>
auto with_isa(std::optional<Isa> requested, Make make) {
  try {
    return make(choose_isa_without_probing(requested).isa);
  } catch (const Failure& failure) {
    if (failure.status.code() != StatusCode::unsupported) throw;
    return make(choose_isa(requested).isa);
  }
}

}  // namespace quantjit
