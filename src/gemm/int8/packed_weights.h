#pragma once

#include <memory>
#include <vector>

#include "gemm/int8/layout.h"
#include "gemm/panels.h"

namespace quantjit {

/// A layer's integer weights, scales and bias, in the panels of gemm/int8/layout.h. Copies share
/// the memory.
class PackedInt8Weights {
 public:
  /// A kernel may read this many bytes past the last panel.
  static constexpr std::size_t kSlack = 2048;

  PackedInt8Weights(const jit::Int8Layout& layout, const Panels& panels,
                    const ref::QuantizedMatrix& weights, std::span<const float> bias);

  const jit::Int8Layout& layout() const { return layout_; }
  const Panels& panels() const { return panels_; }
  /// The distance from one panel to the next.
  std::size_t panel_bytes() const { return panel_bytes_; }
  const std::uint8_t* panel(std::size_t index) const { return bytes_.get() + index * panel_bytes_; }
  std::size_t size() const {
    return panels_.last() * panel_bytes_ + layout_.panel_bytes(panels_[panels_.last()].width);
  }

  /// The weights and the bias that this was made from.
  std::pair<ref::QuantizedMatrix, std::vector<float>> unpack() const;

 private:
  jit::Int8Layout layout_;
  Panels panels_;
  std::size_t panel_bytes_;
  std::shared_ptr<std::uint8_t> bytes_;
};

}  // namespace quantjit
