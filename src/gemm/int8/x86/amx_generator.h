// The quantized matrix product on AMX, whose eight tile registers hold 16 rows of 64 bytes each.
//
// A block is 32 rows by one panel of 32 columns. Four tiles hold its sums, and each step along K
// loads two tiles of each operand:
//
//                   +-----+-----+
//         weights   |  6  |  7  |   16 runs of 4 weights of each column, as VNNI reads them too
//                   +-----+-----+
//         +-----+   +-----+-----+
//         |  4  |   |  0  |  1  |
//   codes +-----+   +-----+-----+   sums
//         |  5  |   |  2  |  3  |
//         +-----+   +-----+-----+
//
// Vector instructions then turn the sums into floats, exactly as in gemm/int8/panel_generator.cc.
#pragma once

#include <array>
#include <cstdint>

#include "gemm/int8/layout.h"
#include "jit/kernel_cache.h"

namespace quantjit::jit {

constexpr std::size_t kAmxBlockColumns = 32;

/// How many inputs one step takes. A step may not cross the end of a segment.
inline std::size_t amx_depth(const Int8Layout& layout) {
  return layout.grouping.segment() <= 32 ? 32 : 64;
}

/// The kernel finds its second buffer of weights by flipping one bit of the first one's address.
struct alignas(4096) AmxWorkspace {
  static constexpr std::size_t kBlockValues = kTiledRows * kAmxBlockColumns;

  std::array<std::int8_t, 2 * kAmxBlockColumns * 64> widened;  ///< Two steps of 4-bit weights.
  std::array<std::int32_t, kBlockValues> sums;
  std::array<float, kBlockValues> totals;  ///< Over all segments.
};

/// Where a block's operands and results lie, or how far those of the next block are.
struct AmxBlock {
  std::uintptr_t codes = 0;
  std::uintptr_t terms = 0;
  std::uintptr_t panel = 0;
  std::uintptr_t out = 0;
};

struct AmxArgs {
  AmxBlock first;
  AmxBlock step;
  std::uint64_t blocks;  ///< At least one.
  std::uint64_t rows;    ///< In each block: 1 to 32.
  std::uint64_t out_stride_bytes;
  const void* next_panel;  ///< Fetched into L2 on the way, if the kernel `keeps_weights`.
  AmxWorkspace* workspace;
};

struct AmxKernelSpec {
  Int8Layout layout = {};
  std::size_t columns = 0;
  /// Successive blocks share their weights, and not their codes. The other operand only passes
  /// through L1.
  bool keeps_weights = false;
  Activation activation = {};
  OutputFormat output = {};
};

/// Multiplies a run of blocks, and stores the finished results. A TileScope must be alive.
KernelPtr amx_kernel(const AmxKernelSpec& spec);

}  // namespace quantjit::jit

template <>
inline constexpr auto quantjit::kFields<quantjit::jit::AmxKernelSpec> = [] {
  using Spec = jit::AmxKernelSpec;
  return fields(field("", &Spec::layout), field("columns", &Spec::columns),
                field("keeps_weights", &Spec::keeps_weights), field("clamp_", &Spec::activation),
                field("out_", &Spec::output));
}();
