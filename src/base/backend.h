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

#include <quantjit/isa.h>

namespace quantjit {

/// Runs the scalar definitions in src/ref.
struct ReferenceBackend {};

/// Runs code that is generated for this instruction set.
struct JitBackend {
  Isa isa;
};

using Backend = std::variant<ReferenceBackend, JitBackend>;

inline Backend backend_of(Isa isa) {
  if (isa == Isa::reference) return ReferenceBackend{};
  return JitBackend{isa};
}

template <class... Arguments>
auto engine_for(Backend backend, Arguments&&... arguments) {
  return std::visit(
      [&](auto chosen) { return make_engine(chosen, std::forward<Arguments>(arguments)...); },
      backend);
}

}  // namespace quantjit
