// Convolution on a GPU.
#include "conv/engine.h"

#include <cmath>

#include "base/checks.h"
#include "conv/cuda/args.h"
#include "gemm/cuda/tiles.h"
#include "ref/product.h"

namespace quantjit {
namespace {

static_assert(gpu::kChainChannels == ref::kChannelBlock);

enum class ConvMethod { tiles, direct, local };

/// The sizes that follow from a layer's shape.
struct GpuConvShape : ConvDesc {
  std::size_t channels() const { return shape.in_channels / options.groups; }
  std::size_t group_outputs() const { return shape.out_channels / options.groups; }
  std::size_t taps() const { return shape.kernel.height * shape.kernel.width; }
  std::size_t depth() const { return channels() * taps(); }
  std::size_t quads() const { return ceil_div(shape.out_channels, 4); }
  std::size_t block_quads() const { return std::min<std::size_t>(quads(), 32); }
  std::size_t block_chains() const {
    return std::min(ceil_div(channels(), ref::kChannelBlock) * taps(), 256 / block_quads());
  }

  /// Where the weight of a step of the sum lies within its OIHW filter.
  std::size_t weight_of_step(std::size_t step) const {
    const std::size_t first = step / (ref::kChannelBlock * taps()) * ref::kChannelBlock;
    const std::size_t count = std::min(ref::kChannelBlock, channels() - first);
    const std::size_t within = step - first * taps();
    return (first + within % count) * taps() + within / count;
  }
};

// A tile multiplies the padding's zeros, where the reference leaves those taps out. That can change
// only the sign of a sum of zero, and only a bias of -0 lets that sign through.
ConvMethod choose_method(const GpuConvShape& layer, std::span<const float> bias) {
  constexpr std::size_t kLeastTiledOutputs = 8;
  if (layer.positions) return ConvMethod::local;
  const bool shows_zero_signs =
      std::ranges::any_of(bias, [](float value) { return value == 0 && std::signbit(value); });
  return layer.group_outputs() < kLeastTiledOutputs || shows_zero_signs ? ConvMethod::direct
                                                                        : ConvMethod::tiles;
}

/// The kernels count a filter's steps and a padded image's rows and columns in 32 bits.
void require_fits_gpu(std::size_t count, const char* what) {
  if (count >= std::size_t{1} << 31)
    fail(StatusCode::unsupported, what, " is too large for a GPU: ", count);
}

/// It keeps the filters on the host too, for saving the layer and for moving it.
class CudaConv final : public ConvEngine {
 public:
  CudaConv(const cuda::Gpu& gpu, const ConvDesc& desc, FloatWeights filters)
      : layer_{desc},
        stored_(std::move(filters)),
        method_(choose_method(layer_, stored_.bias)),
        program_(gpu, write_source()),
        weights_(pack(gpu)),
        bias_(cuda::padded_bias(gpu, stored_.bias)) {}

  FloatWeights unpack() const override { return stored_; }

  void run(const ref::ConvCall& call, Executor* /*executor*/, CudaStream stream) const override {
    const cuda::ContextScope scope(program_.gpu());
    const gpu::ConvArgs args = checked_args(call);
    const std::size_t pixels = args.results.rows;
    if (method_ == ConvMethod::tiles) {
      const std::size_t groups = layer_.options.groups;
      const cuda::TiledKernel& tile =
          cuda::fastest_tile(tiles_, program_.gpu(), pixels, layer_.group_outputs(), groups);
      program_.launch(tile.kernel, groups * tile.blocks(pixels, layer_.group_outputs()), stream,
                      args);
    } else if (method_ == ConvMethod::direct) {
      program_.launch(0, ceil_div(pixels * layer_.quads(), gpu::kDirectThreads), stream, args);
    } else {
      const std::size_t blocks = ceil_div(call.batch, gpu::kLocalImages) * (pixels / call.batch) *
                                 ceil_div(layer_.quads(), layer_.block_quads());
      program_.launch(call.batch == 1 ? 0 : 1, blocks, stream, args);
    }
  }

 private:
  gpu::ConvArgs checked_args(const ref::ConvCall& call) const {
    const Padding2d& padding = call.options.padding;
    require_fits_gpu(call.image.height + padding.top + padding.bottom, "the image's height");
    require_fits_gpu(call.image.width + padding.left + padding.right, "the image's width");
    const std::size_t inputs =
        call.batch * call.image.height * call.image.width * call.shape.in_channels;
    const std::size_t pixels = call.batch * call.output.height * call.output.width;
    cuda::require_on_gpu(program_.gpu(), std::span(call.in, inputs), "the input");
    cuda::require_on_gpu(program_.gpu(), std::span(call.out, pixels * call.shape.out_channels),
                         "the output");
    const auto narrow = [](std::size_t size) { return static_cast<gpu::U32>(size); };
    return {call.in,
            narrow(call.image.height),
            narrow(call.image.width),
            narrow(call.output.height),
            narrow(call.output.width),
            call.batch,
            weights_.data(),
            {call.out, pixels, call.shape.out_channels, bias_.data(),
             cuda::for_kernel(call.options.activation), cuda::for_kernel(OutputFormat()), nullptr,
             nullptr}};
  }

  cuda::Source write_source() {
    const Conv2dOptions& options = layer_.options;
    require_fits_gpu(layer_.depth(), "a filter");
    cuda::Source source("conv/cuda/conv.cuh");
    source.define("Layer", {{"kInChannels", layer_.shape.in_channels},
                            {"kOutputs", layer_.shape.out_channels},
                            {"kGroups", options.groups},
                            {"kDepth", layer_.depth()},
                            {"kKernelHeight", layer_.shape.kernel.height},
                            {"kKernelWidth", layer_.shape.kernel.width},
                            {"kStrideHeight", options.stride.height},
                            {"kStrideWidth", options.stride.width},
                            {"kDilationHeight", options.dilation.height},
                            {"kDilationWidth", options.dilation.width},
                            {"kPaddingTop", options.padding.top},
                            {"kPaddingLeft", options.padding.left},
                            {"kBlockQuads", layer_.block_quads()},
                            {"kBlockChains", layer_.block_chains()}});
    if (method_ == ConvMethod::tiles) {
      tiles_ = cuda::add_float_tiles(source, "convolve_tile", "ConvArgs", layer_.group_outputs());
    } else if (method_ == ConvMethod::direct) {
      source.add_kernel({"convolve_directly<Layer>", "ConvArgs", gpu::kDirectThreads});
    } else {
      for (const std::size_t images : {1U, gpu::kLocalImages}) add_local_kernel(source, images);
    }
    return source;
  }

  void add_local_kernel(cuda::Source& source, std::size_t images) const {
    const std::size_t quads = layer_.block_quads();
    source.add_kernel({concat("LocalFilters<Layer, ", images, ">::run"), "ConvArgs",
                       round_up(quads * std::max(layer_.block_chains(), images), gpu::kWarpSize),
                       layer_.block_chains() * images * quads * 4 * sizeof(float), 4});
  }

  /// To the packer, each position of local filters is a group.
  cuda::DeviceArray<float> pack(const cuda::Gpu& gpu) const {
    const std::size_t positions = layer_.positions.value_or(1);
    const std::size_t depth = layer_.depth();
    std::vector<std::size_t> places(depth);
    for (std::size_t step = 0; step < depth; ++step) places[step] = layer_.weight_of_step(step);
    return cuda::pack_float_weights(
        gpu, method_ == ConvMethod::tiles ? layer_.options.groups : positions, depth,
        positions * layer_.shape.out_channels, [&](std::size_t filter, std::size_t step) {
          return stored_.weights[filter * depth + places[step]];
        });
  }

  GpuConvShape layer_;
  FloatWeights stored_;
  ConvMethod method_;
  std::vector<cuda::TiledKernel> tiles_;
  cuda::Program program_;
  cuda::DeviceArray<float> weights_;
  cuda::DeviceArray<float> bias_;
};

}  // namespace

std::unique_ptr<const ConvEngine> make_engine(CudaBackend backend, const ConvDesc& desc,
                                              std::span<const float> weights,
                                              std::vector<float> bias) {
  return std::make_unique<CudaConv>(
      cuda::Gpu::at(backend.gpu), desc,
      FloatWeights{{weights.begin(), weights.end()}, std::move(bias)});
}

}  // namespace quantjit
