// A tile is the block of a matrix product whose sums stay in registers. Weights are packed in
// panels as wide as a tile.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "jit/operands.h"

namespace quantjit::jit {

constexpr std::size_t kTileRows = 6;
/// A multiple of the rows of every kind of tile.
constexpr std::size_t kRowMultiple = 12;
constexpr std::size_t kMaxTileColumns = 64;
/// How far along K one call of a tile step goes.
constexpr std::size_t kFloatStep = 4;
constexpr std::size_t kDotStep = 16;
constexpr std::size_t kWeightPrefetchDistance = 2048;

/// The widest tile that an instruction set's registers hold at kTileRows rows.
struct TileShape {
  std::size_t vectors;
  std::size_t lanes;
};

/// The operands that an instruction set's int8 dot product wants.
///
/// A step of weights holds `depth` consecutive int8 of each column in turn. At 4 bits two steps
/// share their bytes, the first in the low halves, and each code stands for 16 times its value.
struct DotFormat {
  std::size_t depth;
  /// Activation codes are 0 to 255, less `code_offset`, in elements of this size.
  std::size_t code_bytes = 1;
  int code_offset = 0;
  /// This many rows of activations are interleaved, `depth` codes at a time.
  std::size_t row_group = 1;
  /// Winograd's inner product of 1968. With a and w for one step's pairs of codes and weights, and
  /// b and v for the next's, it sums (a + v)(b + w): the two products wanted, for one multiply. The
  /// cross terms ab and vw depend on one side each, so they are summed ahead of time.
  bool is_crossed = false;

  /// A crossed step holds twice the weights in registers.
  std::size_t tile_rows() const { return is_crossed ? 4 : kTileRows; }
};

struct Tile {
  std::span<const Vec> row(std::size_t index) const {
    return std::span(sums).subspan(index * vectors, vectors);
  }
  std::size_t rows() const { return sums.size() / vectors; }

  std::vector<Vec> sums;
  std::size_t vectors;
};

}  // namespace quantjit::jit
