#pragma once

#include <algorithm>
#include <cstddef>

#include <quantjit/executor.h>

namespace quantjit {

/// Calls `body(i)` for each i below `count`, through `executor` if there is one and it can help.
/// `body` must not throw.
template <class Body>
void parallel_for(Executor* executor, std::size_t count, Body body) {
  if (executor == nullptr || count < 2) {
    for (std::size_t i = 0; i < count; ++i) body(i);
    return;
  }
  const auto call = [](void* context, std::size_t i) { (*static_cast<Body*>(context))(i); };
  executor->parallel_for(count, Task{call, &body});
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
