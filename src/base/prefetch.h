#pragma once

#include <algorithm>
#include <cstdint>

#include "base/cpu_facts.h"

namespace quantjit {

/// Prefetches the lines that hold these bytes, but at most nine. The hardware follows a longer row
/// by itself. Some cores keep more prefetches in flight if they are for L2 only.
template <bool kForL2 = false>
void prefetch_bytes(const std::uint8_t* first, std::size_t size) {
  constexpr int kLocality = kForL2 ? 2 : 3;
  const std::size_t last = std::min(size, 8 * kCacheLine) - 1;
  for (std::size_t offset = 0; offset < last; offset += kCacheLine)
    __builtin_prefetch(first + offset, 0, kLocality);
  __builtin_prefetch(first + last, 0, kLocality);
  asm volatile(
      "");  // Otherwise GCC takes this for a function without effects, and drops its calls.
}

}  // namespace quantjit
