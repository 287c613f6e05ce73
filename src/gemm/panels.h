#pragma once

#include <algorithm>
#include <cstddef>

#include "base/checks.h"

namespace quantjit {

/// The outputs whose weights one panel holds.
struct Panel {
  std::size_t first_column;
  std::size_t columns;
  std::size_t width;  ///< The columns, padded to whole vectors.
};

/// Divides a layer's outputs into the fewest panels, of nearly equal width.
class Panels {
 public:
  /// A panel is at most `tile_vectors` vectors wide. `lanes` is a power of two.
  Panels(std::size_t outputs, std::size_t lanes, std::size_t tile_vectors)
      : outputs_(outputs), lanes_(lanes) {
    const std::size_t vectors = ceil_div(outputs, lanes);
    pitch_ = lanes * ceil_div(vectors, ceil_div(vectors, tile_vectors));
    count_ = ceil_div(outputs, pitch_);
  }

  std::size_t outputs() const { return outputs_; }
  std::size_t count() const { return count_; }
  std::size_t last() const { return count_ - 1; }

  /// Only the last panel may be narrower than the others.
  Panel operator[](std::size_t index) const {
    const std::size_t columns = std::min(pitch_, outputs_ - index * pitch_);
    return {index * pitch_, columns, (columns + lanes_ - 1) & ~(lanes_ - 1)};
  }

 private:
  std::size_t outputs_;
  std::size_t lanes_;
  std::size_t pitch_;
  std::size_t count_;
};

}  // namespace quantjit
