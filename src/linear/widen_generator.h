// The kernel that copies one row of 16-bit floats as fp32.
#pragma once

#include "jit/kernel_cache.h"

namespace quantjit::jit {

struct WidenSpec {
  FloatType type = FloatType::float16;
  std::size_t count = 0;
};

struct WidenArgs {
  const void* in;
  void* out;
};

KernelPtr widen_kernel(Isa isa, const WidenSpec& spec);

}  // namespace quantjit::jit

template <>
inline constexpr auto quantjit::kFields<quantjit::jit::WidenSpec> =
    fields(field("type", &jit::WidenSpec::type), field("count", &jit::WidenSpec::count));
