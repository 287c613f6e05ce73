#include <quantjit/conv2d.h>

#include "checks.h"
#include "conv/tiling.h"
#include "isa_choice.h"
#include "linear/weights.h"
#include "parallel.h"

namespace quantjit {
namespace {

constexpr std::size_t kMaxConvChannels = std::size_t{1} << 20;
constexpr std::size_t kMaxWindow = std::size_t{1} << 16;
constexpr std::size_t kMaxImage = std::size_t{1} << 31;

void validate(const Conv2dShape& shape, const Conv2dOptions& options) {
  require_in_range(shape.in_channels, 1, kMaxConvChannels, "in_channels");
  require_in_range(shape.out_channels, 1, kMaxConvChannels, "out_channels");
  require_in_range(options.groups, 1, kMaxConvChannels, "groups");
  require(shape.in_channels % options.groups == 0, shape.in_channels,
          " input channels do not divide into ", options.groups, " groups");
  require(shape.out_channels % options.groups == 0, shape.out_channels,
          " output channels do not divide into ", options.groups, " groups");
  for (const auto& [size, what] : {std::pair{shape.kernel, "the kernel size"},
                                   {options.stride, "the stride"},
                                   {options.dilation, "the dilation"}}) {
    require_in_range(size.height, 1, kMaxWindow, what);
    require_in_range(size.width, 1, kMaxWindow, what);
  }
  const Padding2d& padding = options.padding;
  require_in_range(std::max({padding.top, padding.left, padding.bottom, padding.right}), 0,
                   kMaxWindow, "the padding");
  quantjit::validate(options.activation);
}

std::size_t output_extent(std::size_t image, std::size_t padding, std::size_t kernel,
                          std::size_t stride, std::size_t dilation, const char* what) {
  require_in_range(image, 1, kMaxImage, what);
  const std::size_t span = (kernel - 1) * dilation + 1;
  require(image + padding >= span, "the output would be empty: ", what, " is ", image + padding,
          " with its padding, and the filter spans ", span);
  return (image + padding - span) / stride + 1;
}

Size2d checked_output_size(const Conv2dShape& shape, const Conv2dOptions& options, Size2d image) {
  const Padding2d& padding = options.padding;
  return {output_extent(image.height, padding.top + padding.bottom, shape.kernel.height,
                        options.stride.height, options.dilation.height, "the image's height"),
          output_extent(image.width, padding.left + padding.right, shape.kernel.width,
                        options.stride.width, options.dilation.width, "the image's width")};
}

std::size_t tensor_size(std::size_t count, Size2d size, std::size_t channels, const char* what) {
  return checked_product(
      count, checked_product(checked_product(size.height, size.width, what), channels, what), what);
}

/// A value for each position and output, from as many or from one for each output.
std::vector<float> bias_per_position(std::span<const float> bias, std::size_t outputs,
                                     std::size_t positions) {
  if (bias.size() != outputs) return checked_bias(bias, positions * outputs);
  std::vector<float> repeated = checked_bias(bias, outputs);
  repeated.resize(positions * outputs);
  for (std::size_t i = outputs; i < repeated.size(); ++i) repeated[i] = repeated[i - outputs];
  return repeated;
}

}  // namespace

struct Conv2d::Impl {
  /// The shape and options are valid. Only local filters have `positions`.
  Impl(const Conv2dShape& filter_shape, const Conv2dOptions& filter_options,
       std::optional<std::size_t> positions, std::span<const float> filters,
       std::span<const float> filter_bias)
      : shape(filter_shape),
        options(filter_options),
        isa(choose_isa(options.isa)),
        is_local(positions) {
    const std::size_t channels = shape.in_channels / options.groups;
    const std::size_t count = checked_product(positions.value_or(1), shape.out_channels, "weights");
    require_exact_size(filters, tensor_size(count, shape.kernel, channels, "weights"), "weights");
    require_finite(filters, "weights");
    bias = bias_per_position(filter_bias, shape.out_channels, positions.value_or(1));
    if (isa.isa == Isa::reference) {
      weights.assign(filters.begin(), filters.end());
      return;
    }
    FloatProduct::Shape packing{.channels = channels,
                                .outputs = shape.out_channels / options.groups,
                                .taps = shape.kernel.height * shape.kernel.width,
                                .groups = options.groups,
                                .positions = positions};
    if (channels == 1 && options.groups > 1) {
      packing = {.channels = 1,
                 .outputs = shape.out_channels,
                 .taps = packing.taps,
                 .multiplier = packing.outputs,
                 .positions = positions};
    }
    product.emplace(isa.isa, packing, filters, FloatType::float32, std::move(bias),
                    ref::Epilogue{.activation = options.activation});
  }

  void run(const ref::ConvCall& call, Executor* executor) const {
    if (product)
      return (is_local ? run_local_filters : run_shared_filters)(*product, call, executor);
    parallel_ranges(executor, call.batch * call.output.height * call.output.width, 64,
                    [&](std::size_t begin, std::size_t end) {
                      for (std::size_t pixel = begin; pixel < end; ++pixel)
                        ref::convolve_pixel(call, weights, bias, pixel);
                    });
  }

  Conv2dShape shape;
  Conv2dOptions options;
  IsaChoice isa;
  bool is_local;
  std::optional<FloatProduct> product;
  /// For the reference only.
  std::vector<float> weights;
  std::vector<float> bias;
};

Result<Conv2d> Conv2d::create(const Conv2dShape& shape, std::span<const float> weights,
                              std::span<const float> bias, const Conv2dOptions& options) {
  return guarded([&] {
    validate(shape, options);
    return Conv2d(std::make_shared<const Impl>(shape, options, std::nullopt, weights, bias));
  });
}

Result<LocalConv2d> LocalConv2d::create(const Conv2dShape& shape, Size2d image,
                                        std::span<const float> weights, std::span<const float> bias,
                                        const Conv2dOptions& options) {
  return guarded([&] {
    validate(shape, options);
    const std::size_t positions =
        tensor_size(1, checked_output_size(shape, options, image), 1, "the output");
    return LocalConv2d(
        Conv2d(std::make_shared<const Conv2d::Impl>(shape, options, positions, weights, bias)),
        image);
  });
}

Result<Size2d> Conv2d::output_size(Size2d image) const {
  return guarded([&] { return checked_output_size(shape(), options(), image); });
}

Status Conv2d::run(std::span<const float> in, std::size_t batch, Size2d image, std::span<float> out,
                   const Conv2dRunOptions& options) const {
  return guarded([&] {
    const Size2d output = checked_output_size(shape(), impl_->options, image);
    const std::size_t in_size = tensor_size(batch, image, shape().in_channels, "the input");
    const std::size_t out_size = tensor_size(batch, output, shape().out_channels, "the output");
    require_size(in, in_size, "the input");
    require_size(out, out_size, "the output");
    require_apart(out.first(out_size), in.first(in_size), "the input");
    if (batch == 0) return;
    impl_->run(
        {shape(), impl_->options, impl_->is_local, batch, image, output, in.data(), out.data()},
        options.executor);
  });
}

FloatWeights PlanParts::of(const Conv2d& layer) {
  const Conv2d::Impl& plan = *layer.impl_;
  return plan.product ? plan.product->unpack() : FloatWeights{plan.weights, plan.bias};
}

const Conv2dShape& Conv2d::shape() const { return impl_->shape; }
const Conv2dOptions& Conv2d::options() const { return impl_->options; }
Isa Conv2d::isa() const { return impl_->isa.isa; }
std::string_view Conv2d::isa_reason() const { return impl_->isa.reason; }

}  // namespace quantjit
