#include "ref/interaction.h"

#include <cmath>

#include "ref/floats.h"

namespace quantjit::ref {

void dot_products(const DotInteractionShape& shape, Sample sample, float* out) {
  const auto feature = [&](std::size_t i) {
    return i == 0 ? sample.first : sample.others + (i - 1) * shape.dim;
  };
  std::size_t pair = 0;
  for (std::size_t i = 0; i < shape.features; ++i) {
    for (std::size_t j = i + 1; j < shape.features; ++j) {
      float sum = 0;
      for (std::size_t k = 0; k < shape.dim; ++k)
        sum = std::fma(load<float>(feature(i), k), load<float>(feature(j), k), sum);
      store(out, pair++, sum);
    }
  }
}

}  // namespace quantjit::ref
