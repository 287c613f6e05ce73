// The fp32 matrix product that serves both float linear layers and convolutions.
#pragma once

#include <array>
#include <cstdint>

#include "jit/kernel_cache.h"
#include "ref/linear.h"

namespace quantjit::jit {

/// The rectangle of a filter's taps that lies inside the image. A linear layer has a single tap.
struct TapWindow {
  std::uint64_t first;  ///< Among all the filter's taps, row by row.
  std::uint64_t rows;   ///< Zero if the filter covers only padding.
  std::uint64_t columns;
  std::uint64_t taps_between_rows;
  /// In bytes of the input: from one tap to the next, and from past a row's last to the next row.
  std::uint64_t column_step;
  std::uint64_t row_skip;
};

/// The indirection table of one tile: where each of its rows reads its first tap, and writes.
struct TileTable {
  std::array<std::uintptr_t, kTileRows> in;
  std::array<std::uintptr_t, kTileRows> out;
  std::uint64_t rows;
  TapWindow window;
  /// The table serves this many tiles, each this many bytes on from the one before.
  std::uint64_t repeats;
  std::uint64_t in_step;
  std::uint64_t out_step;
};

/// A panel of weights holds, for each block of ref::kChannelBlock channels, each tap's weights for
/// each channel, as whole vectors.
struct FloatPanelShape {
  std::size_t channels;
  std::size_t taps;
  std::size_t columns;
  FloatType weight_type;
  /// If not zero, the filter is depthwise: `channels` is 1, and this many columns in a row read
  /// the same input. The panel's first input serves only `first_run` of them.
  std::size_t multiplier = 0;
  std::size_t first_run = 0;
  /// Each tap is summed from zero, and then added to the total. That shortens the chains of
  /// dependent instructions, which matters where a tile has a single sum.
  bool taps_apart = false;
  bool is_far = false;  ///< The layer's weights do not fit in L2.
};

/// One pass: a run of channel blocks, for a run of tiles.
struct FloatTileArgs {
  const TileTable* tiles;
  const TileTable* tiles_end;  ///< There is at least one.
  const void* weights;         ///< Of the first block.
  std::uint64_t whole_blocks;
  std::uint64_t is_first;  ///< The sums start at zero, rather than in `partial_sums`.
  /// The pass also takes the channels that fill no block, and stores results rather than sums.
  std::uint64_t is_last;
  std::uint64_t in_offset;  ///< Added to the tables' addresses.
  std::uint64_t out_offset;
  const float* bias;
  float* partial_sums;  ///< Room for each tile's.
};

KernelPtr float_tile_kernel(Isa isa, const FloatPanelShape& shape, const ref::Epilogue& epilogue);

}  // namespace quantjit::jit
