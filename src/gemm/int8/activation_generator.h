// The kernel that quantizes one row of a linear layer's input, as ref::quantized_linear_row does.
#pragma once

#include "gemm/int8/layout.h"
#include "jit/kernel_cache.h"

namespace quantjit::jit {

struct ActivationSpec {
  FloatType type = FloatType::float32;
  Int8Layout layout = {};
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
    fields(field("type", &jit::ActivationSpec::type), field("", &jit::ActivationSpec::layout));
