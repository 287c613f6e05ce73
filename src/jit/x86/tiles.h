// The configuration of AMX's tile registers.
#pragma once

#include <array>
#include <cstdint>

#include "jit/kernel_cache.h"

namespace quantjit::jit {

constexpr std::size_t kTileRowCount = 16;
constexpr std::size_t kTileRowBytes = 64;
/// The tiles of a product of 32 x 32 bytes: four of sums, and two of each operand.
constexpr std::size_t kFirstSumTile = 0;
constexpr std::size_t kFirstCodeTile = 4;
constexpr std::size_t kFirstWeightTile = 6;

/// The operand of `ldtilecfg`.
struct alignas(64) TileConfiguration {
  std::uint8_t palette = 0;
  std::array<std::uint8_t, 15> zeros = {};
  std::array<std::uint16_t, 16> row_bytes = {};
  std::array<std::uint8_t, 16> rows = {};
};

/// The tiles for a product that takes `depth` bytes of each row at a time.
class TileShapes {
 public:
  explicit TileShapes(std::size_t depth);

 private:
  friend class TileScope;

  TileConfiguration configuration_;
  KernelPtr exchange_;
};

/// Configures this thread's tiles while it lives. Other libraries use them on the same threads, and
/// some configure them only once, so it puts their configuration back afterwards.
class TileScope {
 public:
  explicit TileScope(const TileShapes& shapes) : exchange_(*shapes.exchange_) {
    exchange(shapes.configuration_, before_);
  }
  ~TileScope() {
    TileConfiguration ours;
    exchange(before_, ours);
  }
  TileScope(const TileScope&) = delete;
  TileScope& operator=(const TileScope&) = delete;

 private:
  void exchange(const TileConfiguration& wanted, TileConfiguration& found) const {
    const std::array<const void*, 2> args = {&wanted, &found};
    exchange_(args.data());
  }

  const Kernel& exchange_;
  TileConfiguration before_;
};

}  // namespace quantjit::jit
