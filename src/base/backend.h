// The one seam between operators and back ends.
//
// An operator checks its arguments into a description that is the same for every back end, and
// defines an engine interface that runs whole, checked calls. For each back end below it overloads
// `make_engine(back end, description, ...)`. A plan gets its engine from `engine_for`, and nothing
// else asks which back end is in use. A new alternative here does not compile until every operator
// has an engine for it.
#pragma once

#include <utility>
#include <variant>

#include <quantjit/device.h>
#include <quantjit/isa.h>

namespace quantjit {

/// Runs the scalar definitions in src/ref.
struct ReferenceBackend {};

/// Runs code that is generated for this instruction set.
struct JitBackend {
  Isa isa;
};

/// Runs kernels that NVRTC compiles for the GPU of this index.
struct CudaBackend {
  int gpu;
};

/// Quantizers and the parts of a CPU's engine have the first kind, and plans the second.
using Backend = std::variant<ReferenceBackend, JitBackend>;
using PlanBackend = std::variant<ReferenceBackend, JitBackend, CudaBackend>;

inline Backend backend_of(Isa isa) {
  if (isa == Isa::reference) return ReferenceBackend{};
  return JitBackend{isa};
}

inline PlanBackend backend_of(Isa isa, Device device) {
  if (!device.is_cpu()) return CudaBackend{device.index};
  return std::visit([](auto backend) { return PlanBackend(backend); }, backend_of(isa));
}

template <class Options>
Options with_device(Options options, Device device) {
  options.device = device;
  return options;
}

template <class Backends, class... Arguments>
auto engine_for(Backends backend, Arguments&&... arguments) {
  return std::visit(
      [&](auto chosen) { return make_engine(chosen, std::forward<Arguments>(arguments)...); },
      backend);
}

}  // namespace quantjit
