// The host's side of the GPU's products: picking a tile, and packing for float_tile.cuh.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "cuda/memory.h"
#include "cuda/program.h"
#include "gemm/cuda/args.h"

namespace quantjit::cuda {

/// A kernel whose blocks each compute a tile of this size.
struct TiledKernel {
  std::size_t blocks(std::size_t all_rows, std::size_t all_columns) const;

  std::size_t kernel;
  std::size_t rows;
  std::size_t columns;
  double speed;  ///< On a full GPU, relative to the others that it is chosen from.
};

/// Large tiles reuse more of what they fetch, and small ones keep more multiprocessors busy.
const TiledKernel& fastest_tile(std::span<const TiledKernel> kernels, const Gpu& gpu,
                                std::size_t rows, std::size_t columns, std::size_t groups = 1);

/// Adds `function<Layer, Tile>` to the source for each tile that suits this many columns.
std::vector<TiledKernel> add_float_tiles(Source& source, std::string_view function,
                                         std::string_view args, std::size_t columns);

/// `weight(output, step)` gives each weight, with the outputs counted over all groups.
DeviceArray<float> pack_float_weights(const Gpu& gpu, std::size_t groups, std::size_t depth,
                                      std::size_t outputs,
                                      const std::function<float(std::size_t, std::size_t)>& weight);

/// As `gpu::Results` takes it.
DeviceArray<float> padded_bias(const Gpu& gpu, std::vector<float> bias);

}  // namespace quantjit::cuda
