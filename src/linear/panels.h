#pragma once

#include <algorithm>
#include <cstddef>

#include "checks.h"
#include "jit/backend.h"

namespace quantjit {

/// Divides a layer's outputs into the fewest panels that a tile covers, of nearly equal width.
class Panels {
 public:
  Panels(Isa isa, std::size_t outputs) : outputs_(outputs), lanes_(jit::tile_shape(isa).lanes) {
    const std::size_t vectors = ceil_div(outputs, lanes_);
    pitch_ = lanes_ * ceil_div(vectors, ceil_div(vectors, jit::tile_shape(isa).vectors));
    count_ = ceil_div(outputs, pitch_);
  }

  std::size_t outputs() const { return outputs_; }
  std::size_t count() const { return count_; }
  std::size_t last() const { return count_ - 1; }
  std::size_t first_column(std::size_t panel) const { return panel * pitch_; }
  /// Only the last panel may have fewer than the others.
  std::size_t columns(std::size_t panel) const {
    return std::min(pitch_, outputs_ - panel * pitch_);
  }
  /// The columns, padded to whole vectors.
  std::size_t width(std::size_t panel) const {
    return (columns(panel) + lanes_ - 1) & ~(lanes_ - 1);
  }

 private:
  std::size_t outputs_;
  std::size_t lanes_;
  std::size_t pitch_;
  std::size_t count_;
};

}  // namespace quantjit
