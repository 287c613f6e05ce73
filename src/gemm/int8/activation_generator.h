// The kernel that quantizes one row of a linear layer's input, as ref::quantized_linear_row does.
#pragma once

#include "gemm/int8/layout.h"
#include "jit/kernel_cache.h"

namespace quantjit::jit {

struct ActivationSpec {
  /// How many rows are interleaved, and how many codes of each lie side by side.
  std::size_t row_group() const { return tile_depth != 0 ? kTiledRows : layout.format().row_group; }
  std::size_t depth() const { return tile_depth != 0 ? tile_depth : layout.format().depth; }
  std::size_t code_row_bytes() const {
    return tile_depth != 0 ? round_up(layout.grouping.inputs, tile_depth) : layout.code_row_bytes();
  }

  FloatType type = FloatType::float32;
  Int8Layout layout = {};
  /// If this is not 0, the codes are laid out for AMX, and padded with zeros to a multiple of it.
  std::size_t tile_depth = 0;
};

struct ActivationArgs {
  const void* in;
  void* codes;
  void* terms;
  float input_factor;
};

KernelPtr activation_quantizer(Isa isa, const ActivationSpec& spec);

}  // namespace quantjit::jit

template <>
inline constexpr auto quantjit::kFields<quantjit::jit::ActivationSpec> =
    fields(field("type", &jit::ActivationSpec::type), field("", &jit::ActivationSpec::layout),
           field("tile_depth", &jit::ActivationSpec::tile_depth));
