// Preloaded into Bochs 2.7, whose vcvtps2ph rounds ties away from zero, unlike any real CPU. It
// diverts that conversion to one that always rounds to nearest even.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

namespace {

// By floating-point arithmetic, so that it shares no method with the library's conversion.
std::uint16_t nearest_even(std::uint32_t bits) {
  const double size = std::abs(std::bit_cast<float>(bits));
  const int exponent = std::max(std::ilogb(size), -14);
  const double rounded = size < 65520 ? std::rint(std::ldexp(size, 10 - exponent)) : 0;
  const int magnitude = size < 65520       ? (exponent + 14) * 1024 + static_cast<int>(rounded)
                        : std::isnan(size) ? 0x7e00
                                           : 0x7c00;
  return static_cast<std::uint16_t>((bits >> 16 & 0x8000) | static_cast<unsigned>(magnitude));
}

// Calls within a program cannot be interposed, so the function's first bytes become a jump.
[[gnu::constructor]] void divert() {
  auto* faulty =
      static_cast<char*>(dlsym(RTLD_DEFAULT, "_Z18float32_to_float16jR14float_status_t"));
  if (faulty == nullptr) return;
#if defined(__x86_64__)
  constexpr std::array<std::uint16_t, 3> kJump = {0x25ff, 0, 0};  // jmp [rip]
#else
  constexpr std::array<std::uint32_t, 2> kJump = {0x58000050, 0xd61f0200};  // ldr x16, 8; br x16
#endif
  const auto target = &nearest_even;
  const auto page = static_cast<std::uintptr_t>(getpagesize());
  char* start = faulty - reinterpret_cast<std::uintptr_t>(faulty) % page;
  mprotect(start, 2 * page, PROT_READ | PROT_WRITE | PROT_EXEC);
  std::memcpy(faulty, kJump.data(), sizeof(kJump));
  std::memcpy(faulty + sizeof(kJump), &target, sizeof(target));
  __builtin___clear_cache(faulty, faulty + sizeof(kJump) + sizeof(target));
}

}  // namespace
