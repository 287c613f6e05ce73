#pragma once

#include <algorithm>
#include <cstddef>

#include "base/checks.h"

namespace quantjit {

/// Consecutive outputs along one axis for which the same taps lie inside the image.
struct AxisRun {
  std::size_t size() const { return end - begin; }

  std::size_t begin;
  std::size_t end;
  std::size_t first_tap;
  std::size_t taps;
};

/// A convolution's geometry along the height or the width.
struct Axis {
  /// The longest run that starts at `output`.
  AxisRun run_from(std::size_t output) const {
    const std::size_t start = output * stride;  // In the padded image.
    const std::size_t limit = padding + inputs;
    const std::size_t first =
        start < padding ? std::min(kernel, ceil_div(padding - start, dilation)) : 0;
    const std::size_t last =
        start < limit ? std::min(kernel, ceil_div(limit - start, dilation)) : 0;
    // The run ends when one more tap enters the image, or one leaves it.
    std::size_t end = outputs;
    if (first > 0) end = std::min(end, ceil_div(padding - (first - 1) * dilation, stride));
    if (last > 0) end = std::min(end, ceil_div(limit - (last - 1) * dilation, stride));
    return {output, end, first, last - first};
  }

  /// Where the run's first tap reads for `output`. It means nothing if the run has no taps.
  std::size_t input_of(std::size_t output, const AxisRun& run) const {
    return output * stride + run.first_tap * dilation - padding;
  }

  std::size_t inputs;
  std::size_t outputs;
  std::size_t kernel;
  std::size_t stride;
  std::size_t dilation;
  std::size_t padding;  ///< Before the image.
};

}  // namespace quantjit
