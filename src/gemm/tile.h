// A tile is the block of a matrix product whose sums stay in registers. Weights are packed in
// panels, each as wide as a tile, so that a kernel reads one panel from start to end.
//
//        inputs                weights                 output
//     +-----------+       +-------+-------+       +-------+-------+
//     | tile rows |   x   | panel | panel |   =   | tile  | tile  |
//     +-----------+     K |   0   |   1   |       +-------+-------+
//     | tile rows |       |       |       |       | tile  | tile  |
//     +-----------+       +-------+-------+       +-------+-------+
//           K
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/isa_table.h"
#include "jit/operands.h"

namespace quantjit::jit {

/// The rows of a float tile. No other tile has more.
constexpr std::size_t kTileRows = 6;
/// A multiple of the rows of every kind of tile.
constexpr std::size_t kRowMultiple = 12;
constexpr std::size_t kMaxTileColumns = 64;
/// How many bytes ahead a kernel prefetches weights that stream from beyond L2.
constexpr std::size_t kWeightPrefetchDistance = 2048;

/// How many vectors wide a tile of kTileRows rows is. Its sums then take three quarters of the
/// registers, which leaves the rest for operands.
constexpr std::size_t tile_vectors(const IsaFacts& isa) {
  return isa.vector_registers * 3 / 4 / kTileRows;
}

/// The registers that hold a tile's sums, row by row.
struct Tile {
  std::span<const Vec> row(std::size_t index) const {
    return std::span(sums).subspan(index * vectors, vectors);
  }
  std::size_t rows() const { return sums.size() / vectors; }

  std::vector<Vec> sums;
  std::size_t vectors;  ///< Per row.
};

}  // namespace quantjit::jit
