// The fp32 matrix product that serves both float linear layers and convolutions.
#pragma once

#include <array>
#include <cstdint>

#include "jit/kernel_cache.h"
#include "ref/linear.h"

namespace quantjit::jit {

/// One position of a filter. A linear layer has a single one.
struct Tap {
  std::int64_t input_offset;  ///< In bytes from a row's address.
  std::uint64_t index;        ///< Among all the filter's taps.
};

/// The indirection table of one tile: where each of its rows reads and writes, and which taps lie
/// inside the image for all of them.
struct TileTable {
  std::array<std::uintptr_t, kTileRows> in;
  std::array<std::uintptr_t, kTileRows> out;
  const Tap* taps;
  const Tap* taps_end;
  std::uint64_t rows;
};

/// A panel of weights holds, for each block of ref::kChannelBlock channels, each tap's weights for
/// each channel, as whole vectors.
struct FloatPanelShape {
  std::size_t channels;
  std::size_t taps;
  std::size_t columns;
  FloatType weight_type;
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
