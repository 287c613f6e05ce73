// Another user of the tiles, written with the compiler's intrinsics.
#pragma once

#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdint>

namespace quantjit::test {

struct alignas(64) Shapes {
  /// Tiles 0, 1 and 2 get the shapes of the sums and the two operands of a product.
  Shapes(std::uint8_t height, std::uint8_t depth, std::uint8_t width)
      : row_bytes{static_cast<std::uint16_t>(4 * width), depth,
                  static_cast<std::uint16_t>(4 * width)},
        rows{height, height, static_cast<std::uint8_t>(depth / 4)} {}

  // GCC's intrinsics do not tell it which memory they touch.
  void load() const { asm volatile("ldtilecfg %0" ::"m"(*this) : "memory"); }
  void store() { asm volatile("sttilecfg %0" : "=m"(*this)::"memory"); }
  bool operator==(const Shapes&) const = default;

  std::uint8_t palette = 1;
  std::array<std::uint8_t, 15> reserved = {};
  std::array<std::uint16_t, 16> row_bytes;
  std::array<std::uint8_t, 16> rows;
};

inline void publish(const void* memory) { asm volatile("" ::"r"(memory) : "memory"); }

inline bool ask_for_tiles() { return syscall(SYS_arch_prctl, 0x1023, 18) == 0; }

}  // namespace quantjit::test
