// Single layers behind plain C functions, for check_layers.py. Each returns false on an error.
#include <quantjit/batch_norm.h>
#include <quantjit/conv2d.h>
#include <quantjit/linear.h>

namespace qj = quantjit;

extern "C" bool linear(const std::size_t* sizes, const std::int8_t* codes, const float* scale,
                       const float* in, float* out) {
  const std::size_t rows = sizes[0];
  const qj::LinearShape shape{sizes[1], sizes[2]};
  const auto layer =
      qj::Linear::from_quantized(shape, {{codes, shape.inputs * shape.outputs}, {scale, 1}}, {},
                                 {.activation_group = sizes[3]});
  return layer.ok() &&
         layer->run(std::span(in, rows * shape.inputs), rows, std::span(out, rows * shape.outputs))
             .ok();
}

extern "C" bool conv2d(const std::size_t* sizes, const float* weights, const float* in,
                       float* out) {
  const std::size_t batch = sizes[0];
  const qj::Size2d image{sizes[1], sizes[2]};
  const qj::Conv2dShape shape{sizes[3], sizes[4], {sizes[5], sizes[5]}};
  const std::size_t pad = sizes[5] / 2;
  const auto conv =
      qj::Conv2d::create(shape, {weights, sizes[3] * sizes[4] * sizes[5] * sizes[5]}, {},
                         {.stride = {sizes[6], sizes[6]}, .padding = {pad, pad, pad, pad}});
  return conv.ok() && conv->run({in, batch * image.height * image.width * shape.in_channels}, batch,
                                image, {out, sizes[7]})
                          .ok();
}

/// `parameters` is [mean, variance, weight, bias], and training updates the first two.
extern "C" bool batch_norm(const std::size_t* sizes, float* parameters, const float* in,
                           float* out) {
  const qj::BatchShape shape{sizes[0], sizes[1]};
  const std::size_t channels = sizes[2];
  const std::size_t size = shape.batch * shape.spatial * channels;
  const qj::BatchNormOptions options{.layout = static_cast<qj::ChannelLayout>(sizes[3])};
  const auto row = [&](std::size_t i) { return std::span(parameters + i * channels, channels); };
  if (sizes[4] == 0) {
    const auto norm = qj::BatchNorm::create({row(0), row(1), row(2), row(3)}, options);
    return norm.ok() && norm->run(std::span(in, size), shape, std::span(out, size)).ok();
  }
  const auto norm = qj::BatchNormTraining::create(channels, options);
  return norm.ok() && norm->run(std::span(in, size), shape, std::span(out, size),
                                {row(2), row(3), row(0), row(1)})
                          .ok();
}
