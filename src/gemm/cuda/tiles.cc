#include "gemm/cuda/tiles.h"

#include <array>

#include "base/checks.h"

namespace quantjit::cuda {
namespace {

struct FloatTileShape {
  std::size_t rows;
  std::size_t columns;
  std::size_t thread_rows;
  std::size_t thread_columns;
  std::size_t resident_blocks;
  double speed;
};

constexpr std::array<FloatTileShape, 2> kFloatTiles = {
    {{32, 32, 4, 4, 8, 0.86}, {64, 64, 8, 4, 4, 1}}};

}  // namespace

std::size_t TiledKernel::blocks(std::size_t all_rows, std::size_t all_columns) const {
  return ceil_div(all_rows, rows) * ceil_div(all_columns, columns);
}

const TiledKernel& fastest_tile(std::span<const TiledKernel> kernels, const Gpu& gpu,
                                std::size_t rows, std::size_t columns, std::size_t groups) {
  const auto time = [&](const TiledKernel& tile) {
    const std::size_t turns = ceil_div(groups * tile.blocks(rows, columns), gpu.multiprocessors);
    return static_cast<double>(turns * tile.rows * tile.columns) / tile.speed;
  };
  return *std::ranges::min_element(kernels, {}, time);
}

std::vector<TiledKernel> add_float_tiles(Source& source, std::string_view function,
                                         std::string_view args, std::size_t columns) {
  std::vector<TiledKernel> kernels;
  for (const FloatTileShape& tile : kFloatTiles) {
    if (!kernels.empty() && columns <= tile.columns / 2) break;
    const std::string name = concat("Tile", kernels.size());
    source.define(name, {{"kRows", tile.rows},
                         {"kColumns", tile.columns},
                         {"kThreadRows", tile.thread_rows},
                         {"kThreadColumns", tile.thread_columns}});
    const std::size_t stage = tile.rows * gpu::kFloatPitch + gpu::kFloatDepth * tile.columns;
    const std::size_t kernel =
        source.add_kernel({concat(function, "<Layer, ", name, ">"), std::string(args),
                           tile.rows / tile.thread_rows * (tile.columns / tile.thread_columns),
                           gpu::kFloatStages * stage * sizeof(float), tile.resident_blocks});
    kernels.push_back({kernel, tile.rows, tile.columns, tile.speed});
  }
  return kernels;
}

DeviceArray<float> pack_float_weights(
    const Gpu& gpu, std::size_t groups, std::size_t depth, std::size_t outputs,
    const std::function<float(std::size_t, std::size_t)>& weight) {
  const std::size_t width = outputs / groups;
  const std::size_t pitch = round_up(width, 4);
  const std::size_t height = round_up(depth, gpu::kFloatDepth);
  std::vector<float> packed(groups * height * pitch, -0.0F);
  for (std::size_t output = 0; output < outputs; ++output) {
    for (std::size_t step = 0; step < depth; ++step)
      packed[(output / width * height + step) * pitch + output % width] = weight(output, step);
  }
  return {gpu, packed};
}

DeviceArray<float> padded_bias(const Gpu& gpu, std::vector<float> bias) {
  bias.resize(bias.size() + 4);
  return {gpu, bias};
}

}  // namespace quantjit::cuda
