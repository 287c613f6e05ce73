// Picks the instruction set of a plan, from its options, the environment and the CPU.
#pragma once

#include <memory>
#include <optional>

#include <quantjit/device.h>
#include <quantjit/isa.h>

#include "base/error.h"
#include "jit/code_memory.h"

namespace quantjit {

/// The instruction set for a new plan. Fails if `requested` cannot run in this process. Asking
/// whether the process may map executable memory takes three system calls, so this assumes that it
/// may until there has been a refusal. Call it inside `retry_if_refused`.
IsaChoice choose_isa(std::optional<Isa> requested);

/// The same for a plan on any device. One for a GPU needs no executable memory.
IsaChoice choose_isa(std::optional<Isa> requested, Device device);

/// The same for a plan that would use AMX's tiles. If the system refuses those, it gets VNNI.
IsaChoice choose_isa_for_integers(std::optional<Isa> requested, Device device);

/// What the environment and the CPU suggest. It never asks about executable memory.
Isa default_isa_without_probing();

/// Returns `make()`. If a kernel is refused, it starts again, and `choose_isa` then knows better.
template <class Make>
auto retry_if_refused(const Make& make) {
  try {
    return make();
  } catch (const Failure& failure) {
    if (failure.status.code() != StatusCode::unsupported || !jit::was_code_refused()) throw;
    return make();
  }
}

/// Makes the state of a plan, whose constructor calls `choose_isa`.
template <class Impl, class... Arguments>
std::shared_ptr<const Impl> make_plan(const Arguments&... arguments) {
  return retry_if_refused([&] { return std::make_shared<const Impl>(arguments...); });
}

/// Returns `make(isa)`, for a function that has no plan.
template <class Make>
auto with_isa(std::optional<Isa> requested, const Make& make) {
  return retry_if_refused([&] { return make(choose_isa(requested).isa); });
}

}  // namespace quantjit
