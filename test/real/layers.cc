// Single layers behind plain C functions, for check_layers.py. Each returns false on an error.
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
