#pragma once

#include <cstdint>
#include <span>

#include "jit/dot_layout.h"

namespace quantjit {

/// The outputs that one panel holds.
struct PanelColumns {
  std::size_t first;
  std::size_t count;
  std::size_t width;  ///< With padding.
};

/// Fills `layout.panel_bytes(columns.width)` bytes, which are zero to begin with.
void pack_dot_panel(const ref::QuantizedMatrix& weights, std::span<const float> bias,
                    const jit::DotLayout& layout, const PanelColumns& columns, std::uint8_t* panel);

/// The inverse, into arrays that already have their sizes.
void unpack_dot_panel(const std::uint8_t* panel, const jit::DotLayout& layout,
                      const PanelColumns& columns, ref::QuantizedMatrix& weights,
                      std::span<float> bias);

}  // namespace quantjit
