// Moves quantized weights between their portable form and the panels of linear/int8/layout.h.
#pragma once

#include <cstdint>
#include <span>

#include "gemm/panels.h"
#include "linear/int8/layout.h"

namespace quantjit {

/// Fills `layout.panel_bytes(panel.width)` bytes, which start as zeros.
void pack_panel(const ref::QuantizedMatrix& weights, std::span<const float> bias,
                const jit::Int8Layout& layout, const Panel& panel, std::uint8_t* packed);

/// The inverse, into arrays that already have their sizes.
void unpack_panel(const std::uint8_t* packed, const jit::Int8Layout& layout, const Panel& panel,
                  ref::QuantizedMatrix& weights, std::span<float> bias);

}  // namespace quantjit
