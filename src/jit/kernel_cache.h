// Plans of equal shape share their generated code through this cache.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include <quantjit/isa.h>

#include "jit/code_memory.h"
#include "jit/emitter.h"
#include "jit/kernel_name.h"

namespace quantjit::jit {

using KernelPtr = std::shared_ptr<const Kernel>;

/// The most kernels that the cache keeps alive when no plan holds them.
constexpr std::size_t kRetainedKernels = 256;

/// Returns the kernel of this name and instruction set, and calls `generate` only if none is alive.
KernelPtr find_or_generate(Isa isa, const std::string& name,
                           const std::function<Code(Emitter&)>& generate);

/// The kernel that `Generator(emitter, spec).generate()` makes. The generator sees nothing but the
/// spec, and the key is derived from all of the spec, so two different kernels never share a key.
template <class Generator, Described Spec>
KernelPtr get_kernel(Isa isa, std::string_view kind, const Spec& spec) {
  return find_or_generate(isa, kernel_name(kind, spec),
                          [&](Emitter& e) { return Generator(e, spec).generate(); });
}

}  // namespace quantjit::jit
