#include "ref/conv2d.h"

#include <algorithm>
#include <cmath>

#include "base/checks.h"
#include "ref/floats.h"
#include "ref/product.h"

namespace quantjit::ref {
namespace {

/// The taps along one axis that lie inside the image.
struct TapRange {
  /// `start` is where tap 0 lies in the padded image.
  TapRange(std::size_t start, std::size_t padding, std::size_t inputs, std::size_t kernel,
           std::size_t dilation) {
    const auto first_from = [&](std::size_t position) {
      return position <= start ? 0 : std::min(kernel, ceil_div(position - start, dilation));
    };
    begin = first_from(padding);
    end = first_from(padding + inputs);
  }

  std::size_t begin;
  std::size_t end;
};

/// `image` points at a group's first channel.
float apply_filter(const ConvCall& call, const float* image, const float* filter, std::size_t y,
                   std::size_t x) {
  const Conv2dOptions& options = call.options;
  const Size2d kernel = call.shape.kernel;
  const std::size_t taps = kernel.height * kernel.width;
  const std::size_t channels = call.shape.in_channels / options.groups;
  const Size2d start{y * options.stride.height, x * options.stride.width};
  const TapRange rows(start.height, options.padding.top, call.image.height, kernel.height,
                      options.dilation.height);
  const TapRange columns(start.width, options.padding.left, call.image.width, kernel.width,
                         options.dilation.width);
  float sum = 0;
  for (std::size_t block = 0; block < channels; block += kChannelBlock) {
    for (std::size_t i = rows.begin; i < rows.end && columns.begin < columns.end; ++i) {
      const std::size_t row = start.height + i * options.dilation.height - options.padding.top;
      for (std::size_t j = columns.begin; j < columns.end; ++j) {
        const std::size_t column = start.width + j * options.dilation.width - options.padding.left;
        const float* pixel = image + (row * call.image.width + column) * call.shape.in_channels;
        float chain = call.is_local ? 0 : sum;
        for (std::size_t c = block; c < std::min(channels, block + kChannelBlock); ++c)
          chain = std::fma(pixel[c], filter[c * taps + i * kernel.width + j], chain);
        sum = call.is_local ? sum + chain : chain;
      }
    }
  }
  return sum;
}

}  // namespace

void convolve_pixel(const ConvCall& call, std::span<const float> weights,
                    std::span<const float> bias, std::size_t pixel) {
  const Conv2dShape& shape = call.shape;
  const std::size_t positions = call.output.height * call.output.width;
  const std::size_t position = pixel % positions;
  const std::size_t channels = shape.in_channels / call.options.groups;
  const float* image =
      call.in + pixel / positions * call.image.height * call.image.width * shape.in_channels;
  for (std::size_t output = 0; output < shape.out_channels; ++output) {
    const std::size_t group = output / (shape.out_channels / call.options.groups);
    const std::size_t filter = (call.is_local ? position * shape.out_channels : 0) + output;
    const float sum =
        apply_filter(call, image + group * channels,
                     &weights[filter * channels * shape.kernel.height * shape.kernel.width],
                     position / call.output.width, position % call.output.width);
    call.out[pixel * shape.out_channels + output] =
        activate(sum + bias[filter], call.options.activation);
  }
}

}  // namespace quantjit::ref
