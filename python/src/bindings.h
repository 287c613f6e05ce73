// What the bindings share. quantjit._core is private: the Python layer checks and names the
// options, and passes each enumerator as its number.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <quantjit/executor.h>
#include <quantjit/isa.h>

#include "array.h"
#include "base/error.h"

namespace quantjit::python {

using IsaName = std::optional<std::string_view>;
using Bounds = std::pair<float, float>;
/// The type, `scale_log2` and the overflow.
using OutputFields = std::array<int, 3>;

inline std::optional<Isa> isa_from(IsaName name) {
  return name ? std::optional(unwrap(parse_isa(*name))) : std::nullopt;
}
inline Activation activation_from(Bounds bounds) { return {bounds.first, bounds.second}; }
inline Bounds bounds_of(Activation activation) { return {activation.min, activation.max}; }
inline OutputFormat output_from(OutputFields fields) {
  return {FloatType{fields[0]}, fields[1], Overflow{fields[2]}};
}

/// Calls the library without the GIL, and raises its error if it gives one.
template <class Call>
auto unlocked(const Call& call) {
  const nb::gil_scoped_release release;
  return unwrap(call());
}

/// What a call returns: the caller's own object if it gave one.
inline nb::object result(nb::handle given, const Array& out) {
  return given.is_none() ? out.object() : nb::borrow(given);
}

/// An argument that may be None.
inline auto nullable(const char* name) { return nb::arg(name).none(); }

template <class Plan>
nb::class_<Plan> plan_class(nb::module_& module, const char* name) {
  return nb::class_<Plan>(module, name)
      .def_prop_ro("isa", [](const Plan& plan) { return isa_name(plan.isa()); })
      .def_prop_ro("isa_reason", [](const Plan& plan) { return plan.isa_reason(); });
}

void bind_tables(nb::module_& module);
void bind_lookups(nb::module_& module);
void bind_linear(nb::module_& module);
void bind_batch_norm(nb::module_& module);
void bind_conv2d(nb::module_& module);
void bind_model_files(nb::module_& module);

}  // namespace quantjit::python
