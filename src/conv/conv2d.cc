#include <quantjit/conv2d.h>

#include "base/checks.h"
#include "base/plan_access.h"
#include "conv/engine.h"
#include "conv/stored.h"
#include "jit/isa_choice.h"

namespace quantjit {
namespace {

constexpr Between<std::size_t> kImageSizes{1, std::size_t{1} << 31};

void validate_conv(const Conv2dShape& shape, const Conv2dOptions& options) {
  validate(shape);
  validate(options);
  require(shape.in_channels % options.groups == 0, shape.in_channels,
          " input channels do not divide into ", options.groups, " groups");
  require(shape.out_channels % options.groups == 0, shape.out_channels,
          " output channels do not divide into ", options.groups, " groups");
}

std::size_t output_extent(std::size_t image, std::size_t padding, std::size_t kernel,
                          std::size_t stride, std::size_t dilation, const char* what) {
  require_within(image, kImageSizes, what);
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

/// Returns one bias for each position and output. The caller may give that many, or one per output.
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
  Impl(const ConvDesc& layer, std::span<const float> weights, std::span<const float> given_bias)
      : desc(layer), isa(choose_isa(desc.options.isa, desc.options.device)) {
    const Conv2dShape& shape = desc.shape;
    const std::size_t positions = desc.positions.value_or(1);
    const std::size_t filters = checked_product(positions, shape.out_channels, "weights");
    const std::size_t channels = shape.in_channels / desc.options.groups;
    require_exact_size(weights, tensor_size(filters, shape.kernel, channels, "weights"), "weights");
    require_finite(weights, "weights");
    engine = engine_for(backend_of(isa.isa, desc.options.device), desc, weights,
                        bias_per_position(given_bias, shape.out_channels, positions));
    if (!desc.positions) bias = bias_per_position(given_bias, shape.out_channels, 1);
  }

  ConvDesc desc;
  IsaChoice isa;
  std::vector<float> bias;  ///< Empty for local filters.
  std::unique_ptr<const ConvEngine> engine;
};

Result<Conv2d> Conv2d::create(const Conv2dShape& shape, std::span<const float> weights,
                              std::span<const float> bias, const Conv2dOptions& options) {
  return guarded([&] {
    validate_conv(shape, options);
    return Conv2d(make_plan<Impl>(ConvDesc{shape, options, {}}, weights, bias));
  });
}

Result<LocalConv2d> LocalConv2d::create(const Conv2dShape& shape, Size2d image,
                                        std::span<const float> weights, std::span<const float> bias,
                                        const Conv2dOptions& options) {
  return guarded([&] {
    validate_conv(shape, options);
    const std::size_t positions =
        tensor_size(1, checked_output_size(shape, options, image), 1, "the output");
    return LocalConv2d(
        Conv2d(make_plan<Conv2d::Impl>(ConvDesc{shape, options, positions}, weights, bias)), image);
  });
}

Result<Size2d> Conv2d::output_size(Size2d image) const {
  return guarded([&] { return checked_output_size(shape(), options(), image); });
}

Status Conv2d::run(std::span<const float> in, std::size_t batch, Size2d image, std::span<float> out,
                   const Conv2dRunOptions& options) const {
  return guarded([&] {
    require_stream_suits(impl_->desc.options.device, options.stream);
    const Size2d output = checked_output_size(shape(), impl_->desc.options, image);
    const std::size_t in_size = tensor_size(batch, image, shape().in_channels, "the input");
    const std::size_t out_size = tensor_size(batch, output, shape().out_channels, "the output");
    require_size(in, in_size, "the input");
    require_size(out, out_size, "the output");
    require_apart(out.first(out_size), in.first(in_size), "the input");
    if (batch == 0) return;
    impl_->engine->run({shape(), impl_->desc.options, impl_->desc.positions.has_value(), batch,
                        image, output, in.data(), out.data()},
                       options.executor, options.stream);
  });
}

std::span<const float> stored_bias(const Conv2d& layer) { return PlanAccess::impl(layer).bias; }

FloatWeights stored_weights(const Conv2d& layer) {
  return PlanAccess::impl(layer).engine->unpack();
}
FloatWeights stored_weights(const LocalConv2d& layer) {
  return PlanAccess::impl(layer).engine->unpack();
}

Conv2d on_device(const Conv2d& layer, Device device) {
  const auto [weights, bias] = stored_weights(layer);
  return unwrap(Conv2d::create(layer.shape(), weights, bias, with_device(layer.options(), device)));
}
LocalConv2d on_device(const LocalConv2d& layer, Device device) {
  const auto [weights, bias] = stored_weights(layer);
  return unwrap(LocalConv2d::create(layer.shape(), layer.image_size(), weights, bias,
                                    with_device(layer.options(), device)));
}

const Conv2dShape& Conv2d::shape() const { return impl_->desc.shape; }
const Conv2dOptions& Conv2d::options() const { return impl_->desc.options; }
Isa Conv2d::isa() const { return impl_->isa.isa; }
std::string_view Conv2d::isa_reason() const { return impl_->isa.reason; }

}  // namespace quantjit
