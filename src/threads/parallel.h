#pragma once

#include <algorithm>
#include <cstddef>

#include <quantjit/executor.h>

#include "base/float_mode.h"

namespace quantjit {

/// Calls `body(i)` for each i below `count`, through `executor` if there is one and it can help.
/// `body` must not throw.
template <class Body>
void parallel_for(Executor* executor, std::size_t count, Body body) {
  if (executor == nullptr || count < 2) {
    for (std::size_t i = 0; i < count; ++i) body(i);
    return;
  }
  struct Context {
    Body& body;
    std::uint64_t caller_mode;
  } context{body, float_mode()};
  // Another thread may flush subnormals to zero where the caller does not, or the reverse.
  const auto call = [](void* address, std::size_t i) {
    const Context& shared = *static_cast<Context*>(address);
    const std::uint64_t own_mode = float_mode();
    if (own_mode != shared.caller_mode) set_float_mode(shared.caller_mode);
    shared.body(i);
    if (own_mode != shared.caller_mode) set_float_mode(own_mode);
  };
  executor->parallel_for(count, Task{call, &context});
}

/// Calls `body(begin, end)` on pieces of [0, count) that are `grain` long, or once on all of it
/// where there is no executor.
template <class Body>
void parallel_ranges(Executor* executor, std::size_t count, std::size_t grain, Body body) {
  if (count == 0) return;
  if (executor == nullptr) return body(std::size_t{0}, count);
  grain = std::max<std::size_t>(grain, 1);
  parallel_for(executor, (count - 1) / grain + 1,
               [&](std::size_t i) { body(i * grain, std::min(count, (i + 1) * grain)); });
}

}  // namespace quantjit
