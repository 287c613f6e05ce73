// The calling thread's rounding and flush-to-zero settings. <cfenv> reads them too slowly.
#pragma once

#include <cstdint>

namespace quantjit {

#ifdef __x86_64__

constexpr std::uint64_t kFlushToZero = 0x8040;

inline std::uint64_t float_mode() {
  std::uint32_t mxcsr = 0;
  asm volatile("stmxcsr %0" : "=m"(mxcsr));
  return mxcsr & ~0x3fU;  // The lowest bits are exception flags, not settings.
}

inline void set_float_mode(std::uint64_t mode) {
  const auto mxcsr = static_cast<std::uint32_t>(mode);
  asm volatile("ldmxcsr %0" : : "m"(mxcsr) : "memory");
}

#else

constexpr std::uint64_t kFlushToZero = std::uint64_t{1} << 24;

inline std::uint64_t float_mode() {
  std::uint64_t fpcr = 0;
  asm volatile("mrs %0, fpcr" : "=r"(fpcr));
  return fpcr;
}

inline void set_float_mode(std::uint64_t mode) {
  asm volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

#endif

}  // namespace quantjit
