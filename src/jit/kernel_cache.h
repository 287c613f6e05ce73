#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include <quantjit/isa.h>

#include "jit/code_memory.h"
#include "jit/emitter.h"

namespace quantjit::jit {

using KernelPtr = std::shared_ptr<const Kernel>;
using Generator = std::function<Code(Emitter&)>;

/// The most kernels that the cache keeps alive when no plan holds them.
constexpr std::size_t kRetainedKernels = 256;

/// Returns the kernel of this name and instruction set, and calls `generate` only if none is
/// alive. The name is the key, so it must spell out everything that the code depends on.
KernelPtr get_kernel(Isa isa, const std::string& name, const Generator& generate);

}  // namespace quantjit::jit
