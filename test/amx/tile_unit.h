// One thread's tile registers. They refuse whatever Intel's manual says that the hardware refuses.
#pragma once

#include "amx/instruction.h"

namespace quantjit::test::amx {

struct Fault {
  int signal;
  const char* reason;
};

class TileUnit {
 public:
  /// `may_use_data` tells whether the system has granted the process the tiles.
  std::optional<Fault> execute(const Instruction& instruction, bool may_use_data);

 private:
  static constexpr unsigned kTiles = 8;
  static constexpr unsigned kMostRows = 16;
  static constexpr unsigned kMostRowBytes = 64;
  using Tile = std::array<std::array<std::uint8_t, kMostRowBytes>, kMostRows>;

  struct Configuration {
    std::uint8_t palette = 0;
    std::uint8_t first_row = 0;
    std::array<std::uint8_t, 14> reserved = {};
    std::array<std::uint16_t, 16> row_bytes = {};
    std::array<std::uint8_t, 16> rows = {};
  };

  std::optional<Fault> configure(const Configuration& wanted);
  bool is_usable(unsigned tile) const { return tile < kTiles && shapes_.rows[tile] != 0; }
  std::optional<Fault> move_rows(const Instruction& instruction);
  std::optional<Fault> multiply(const Instruction& instruction);

  Configuration shapes_;
  std::array<Tile, kTiles> tiles_ = {};
};

}  // namespace quantjit::test::amx
