// Packs integer weights for a GPU, and launches the kernels of args.h. Codes of 4 bits take a byte
// each there, which is what the tensor cores multiply.
#include <array>
#include <bit>
#include <numeric>

#include "base/checks.h"
#include "cuda/compiler.h"
#include "linear/cuda/layer.h"

namespace quantjit {
namespace {

struct CodeTileShape {
  std::size_t threads() const {
    return rows / warp_rows * (columns / warp_columns) * gpu::kWarpSize;
  }
  std::size_t shared_bytes() const {
    return std::max(
        stages * (rows + columns) * gpu::kCodeDepth,
        rows * ((columns + gpu::kSumPadding) * sizeof(float) + sizeof(gpu::InputTerms)));
  }
  bool uses_warp_groups() const { return warp_columns == 128; }

  std::size_t rows;
  std::size_t columns;
  std::size_t warp_rows;
  std::size_t warp_columns;
  std::size_t stages;
  std::size_t resident_blocks;
  double speed;
};

constexpr std::array<CodeTileShape, 5> kCodeTiles = {{{32, 32, 16, 16, 8, 3, 0.48},
                                                      {64, 64, 32, 32, 4, 3, 0.85},
                                                      {128, 128, 64, 32, 3, 2, 1},
                                                      {64, 128, 16, 128, 3, 3, 1.15},
                                                      {128, 128, 16, 128, 3, 2, 1.25}}};

bool suits(const CodeTileShape& tile, const cuda::Gpu& gpu, const ref::QuantizedMatrix& weights) {
  if (tile.shared_bytes() > gpu.shared_bytes || weights.outputs <= tile.columns / 2) return false;
  // A thread has no registers for float sums beside more than 32 integer ones.
  if (tile.warp_rows * tile.warp_columns / gpu::kWarpSize <= 32) return true;
  const bool has_warp_groups = gpu.compute_capability == 90 && cuda::has_mixed_sign_warp_groups();
  return weights.grouping.segments() == 1 && tile.uses_warp_groups() == has_warp_groups;
}

/// A batch is taken in passes whose codes fill at most this much scratch memory.
constexpr std::size_t kPassBytes = std::size_t{64} << 20;

std::vector<std::int8_t> padded_codes(const ref::QuantizedMatrix& weights, std::size_t padded) {
  const std::size_t inputs = weights.grouping.inputs;
  std::vector<std::int8_t> codes(weights.outputs * padded);
  for (std::size_t output = 0; output < weights.outputs; ++output)
    std::copy_n(&weights.codes[output * inputs], inputs, &codes[output * padded]);
  return codes;
}

std::vector<gpu::WeightTerms> terms_by_segment(const ref::QuantizedMatrix& weights) {
  const ref::Grouping& grouping = weights.grouping;
  std::vector<gpu::WeightTerms> terms;
  for (std::size_t begin = 0; begin < grouping.inputs; begin += grouping.segment()) {
    const std::size_t count = std::min(grouping.segment(), grouping.inputs - begin);
    for (std::size_t output = 0; output < weights.outputs; ++output) {
      const std::size_t group = output * grouping.weight_groups() + begin / grouping.weight_span();
      const std::int8_t* codes = &weights.codes[output * grouping.inputs + begin];
      const int zero_point = weights.zero_points.empty() ? 0 : weights.zero_points[group];
      terms.push_back({weights.scales[group], static_cast<gpu::U32>(zero_point),
                       static_cast<gpu::U32>(std::accumulate(codes, codes + count, 0))});
    }
  }
  return terms;
}

class GpuIntegerProduct final : public GpuProduct {
 public:
  GpuIntegerProduct(const cuda::Gpu& gpu, const ref::QuantizedMatrix& weights)
      : outputs_(weights.outputs),
        padded_inputs_(round_up(weights.grouping.inputs, gpu::kCodeDepth)),
        row_bytes_(padded_inputs_ + weights.grouping.segments() * sizeof(gpu::InputTerms)),
        most_rows_(std::max<std::size_t>(kPassBytes / row_bytes_ / 128 * 128, 1)),
        top_code_(static_cast<float>(weights.top_activation)),
        program_(gpu, write_source(gpu, weights)),
        codes_(gpu, padded_codes(weights, padded_inputs_)),
        terms_(gpu, terms_by_segment(weights)) {}

  std::size_t scratch_size(std::size_t rows) const override {
    return std::min(rows, most_rows_) * row_bytes_;
  }
  std::size_t packed_size() const override { return codes_.size_bytes() + terms_.size_bytes(); }

  void launch(gpu::LinearArgs args, std::byte* scratch, CudaStream stream) const override {
    args.top_code = top_code_;
    args.weights = codes_.data();
    args.weight_terms = terms_.data();
    for (std::size_t left = args.results.rows; left != 0;) {
      const std::size_t rows = args.results.rows = std::min(left, most_rows_);
      args.codes = reinterpret_cast<gpu::U8*>(scratch);
      args.input_terms = reinterpret_cast<gpu::InputTerms*>(scratch + rows * padded_inputs_);
      // The first kernels are the quantizers, in the order of their input types.
      program_.launch(static_cast<std::size_t>(args.in.type), rows, stream, args);
      const cuda::TiledKernel& tile = cuda::fastest_tile(tiles_, program_.gpu(), rows, outputs_);
      program_.launch(tile.kernel, tile.blocks(rows, outputs_), stream, args);
      left -= rows;
      if (left != 0) skip_rows(args, rows);
    }
  }

 private:
  void skip_rows(gpu::LinearArgs& args, std::size_t rows) const {
    gpu::Results& results = args.results;
    const std::size_t size = size_of(static_cast<FloatType>(results.output.type));
    args.in.data = static_cast<const std::byte*>(args.in.data) + rows * args.in.stride_bytes;
    results.out = static_cast<std::byte*>(results.out) + rows * results.stride * size;
    if (results.x0 == nullptr) return;
    results.x0 += rows * outputs_;
    results.x += rows * outputs_;
  }

  cuda::Source write_source(const cuda::Gpu& gpu, const ref::QuantizedMatrix& weights) {
    const ref::Grouping& grouping = weights.grouping;
    const std::size_t threads = std::clamp<std::size_t>(
        std::bit_ceil(padded_inputs_ / gpu::kQuantizedAtOnce / 2), gpu::kWarpSize, 256);
    const bool has_segments = grouping.segments() > 1;
    cuda::Source source("linear/cuda/integer_layer.cuh");
    source.define(
        "Layer",
        {{"kInputs", grouping.inputs},
         {"kPaddedInputs", padded_inputs_},
         {"kOutputs", outputs_},
         {"kGroup", grouping.activation_span() < grouping.inputs ? grouping.activation_group : 0},
         {"kSegment", has_segments ? grouping.segment() : padded_inputs_},
         {"kSegments", grouping.segments()},
         {"kHasWeightGroups", grouping.weight_group != 0},
         {"kHasZeroPoints", !weights.zero_points.empty()},
         {"kQuantizerThreads", threads}});
    for (const FloatType type : enumerators<FloatType>()) {
      source.add_kernel({concat("quantize_row<Layer, ", static_cast<int>(type), ">"), "LinearArgs",
                         threads, threads / gpu::kWarpSize * sizeof(float)});
    }
    for (const CodeTileShape& tile : kCodeTiles) {
      if (tiles_.empty() || suits(tile, gpu, weights)) add_tile(source, tile);
    }
    return source;
  }

  void add_tile(cuda::Source& source, const CodeTileShape& tile) {
    const std::string name = concat("Tile", tiles_.size());
    source.define(name, {{"kRows", tile.rows},
                         {"kColumns", tile.columns},
                         {"kWarpRows", tile.warp_rows},
                         {"kWarpColumns", tile.warp_columns},
                         {"kStages", tile.stages},

                         {"kUsesWarpGroups", tile.uses_warp_groups()}});
    const std::size_t kernel =
        source.add_kernel({concat("multiply_codes<Layer, ", name, ">"), "LinearArgs",
                           tile.threads(), tile.shared_bytes(), tile.resident_blocks});
    tiles_.push_back({kernel, tile.rows, tile.columns, tile.speed});
  }

  std::size_t outputs_;
  std::size_t padded_inputs_;
  std::size_t row_bytes_;  ///< Of the scratch memory.
  std::size_t most_rows_;
  float top_code_;
  std::vector<cuda::TiledKernel> tiles_;
  cuda::Program program_;
  cuda::DeviceArray<std::int8_t> codes_;
  cuda::DeviceArray<gpu::WeightTerms> terms_;
};

}  // namespace

std::shared_ptr<const GpuProduct> make_integer_product(const cuda::Gpu& gpu,
                                                       const ref::QuantizedMatrix& weights) {
  return std::make_shared<GpuIntegerProduct>(gpu, weights);
}

}  // namespace quantjit
