// The fp32 matrix product that serves both float linear layers and convolutions.
#pragma once

#include <array>
#include <cstdint>

#include "gemm/tile.h"
#include "jit/kernel_cache.h"
#include "ref/product.h"

namespace quantjit::jit {

/// The rectangle of a filter's taps that lies inside the image. A linear layer has a single tap.
struct TapWindow {
  std::uint64_t first;  ///< Among all the filter's taps, row by row.
  std::uint64_t rows;   ///< Zero if the filter covers only padding.
  std::uint64_t columns;
  std::uint64_t taps_between_rows;
  std::uint64_t column_step;  ///< Bytes of input from one tap to the next in its row.
  std::uint64_t row_skip;     ///< Bytes of input from the end of one row of taps to the next row.
};

/// The indirection table of one tile: where each of its rows reads its first tap, and writes.
struct TileTable {
  std::array<std::uintptr_t, kTileRows> in;
  std::array<std::uintptr_t, kTileRows> out;
  std::uint64_t rows;
  TapWindow window;
  /// The table serves `repeats` tiles. From one to the next, all addresses advance by the steps.
  std::uint64_t repeats;
  std::uint64_t in_step;
  std::uint64_t out_step;
};

/// Everything that the kernel for one panel is specialised to.
///
/// A panel holds its weights in the order in which they are summed:
///
///     block 0 (channels 0-63)                            block 1 ...
///     | tap 0                             | tap 1 ... |
///     | channel 0        | channel 1 ...  |
///     | columns, padding |
struct FloatKernelSpec {
  /// A depthwise panel reads only its own channels. Taking one panel through many tiles would jump
  /// through the image, so where neighbouring panels are alike, each tile sweeps over all of them.
  bool sweeps_panels() const { return multiplier != 0 && columns % multiplier == 0; }

  FloatType weight_type = FloatType::float32;
  std::size_t channels = 1;
  std::size_t taps = 1;
  std::size_t columns = 0;
  /// If not zero, the filter is depthwise: `channels` is 1, and each input feeds this many
  /// neighbouring columns.
  std::size_t multiplier = 0;
  /// A depthwise panel may start partway through an input's columns. This many of them are in it.
  std::size_t first_input_columns = 0;
  /// Each tap is summed from zero, and then added to the total. That shortens the chains of
  /// dependent instructions, which matters where a tile has a single sum.
  bool sums_per_tap = false;
  bool exceeds_l2 = false;  ///< The layer's weights do not fit in L2, so they are prefetched.
  ref::Epilogue epilogue = {};
};

/// Memory that a sweep fetches into the cache, in order, a few lines with each row of taps.
/// Longer bursts would overflow the queue of misses.
struct PrefetchStream {
  std::uintptr_t start = 0;
  std::uint64_t bytes_per_step = 0;
};

/// One pass: a run of channel blocks, for a run of tiles.
struct FloatTileArgs {
  const TileTable* tiles;
  const TileTable* tiles_end;  ///< There is at least one.
  const void* weights;         ///< Of the first block.
  std::uint64_t whole_blocks;
  std::uint64_t is_first;  ///< The sums start at zero, rather than in `partial_sums`.
  /// The last pass also takes the channels after the last whole block, and stores the results.
  std::uint64_t is_last;
  std::uint64_t in_offset;  ///< Added to the tables' addresses.
  std::uint64_t out_offset;
  const float* bias;
  std::uint64_t panels;  ///< How many consecutive ones to take. It is 1 unless `sweeps_panels`.
  std::array<PrefetchStream, 2> streams;
  float* partial_sums;  ///< Holds every tile's sums between passes.
};

KernelPtr float_tile_kernel(Isa isa, const FloatKernelSpec& spec);

}  // namespace quantjit::jit

template <>
inline constexpr auto quantjit::kFields<quantjit::jit::FloatKernelSpec> = [] {
  using Spec = jit::FloatKernelSpec;
  return fields(field("weight_type", &Spec::weight_type), field("channels", &Spec::channels),
                field("taps", &Spec::taps), field("columns", &Spec::columns),
                field("multiplier", &Spec::multiplier),
                field("first_input_columns", &Spec::first_input_columns),
                field("sums_per_tap", &Spec::sums_per_tap), field("exceeds_l2", &Spec::exceeds_l2),
                field("", &Spec::epilogue));
}();
