// What the bindings share. They make up quantjit._core, which is private; the public classes in
// python/quantjit wrap it. Options arrive as keywords, which options.h converts.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <quantjit/executor.h>
#include <quantjit/isa.h>

#include "array.h"
#include "base/checks.h"
#include "gil.h"
#include "options.h"
#include "place.h"

namespace quantjit::python {

/// A new flat array with a copy of the values.
template <class T>
nb::object to_array(std::span<const T> values, Element element = Element::float32) {
  const Array out = Array::output(nb::none(), std::array{values.size()}, element);
  std::ranges::copy(values, out.span<T>().begin());
  return out.object();
}

inline std::string path_from(const nb::bytes& path) {
  std::string text(path.c_str(), path.size());
  require(text.find('\0') == std::string::npos, "the path holds a null byte");
  return text;
}

/// An argument that may be None.
inline auto nullable(const char* name) { return nb::arg(name).none(); }

/// Binds a plan's class with the members that all plans have.
template <class Plan>
nb::class_<Plan> plan_class(nb::module_& module, const char* name) {
  return nb::class_<Plan>(module, name)
      .def("option", [](const Plan& plan,
                        std::string_view option) { return option_value(plan.options(), option); })
      .def_prop_ro("device",
                   [](const Plan& plan) { return cuda::device_name(plan.options().device); })
      .def_prop_ro("isa", [](const Plan& plan) { return isa_name(plan.isa()); })
      .def_prop_ro("isa_reason", [](const Plan& plan) { return plan.isa_reason(); });
}

/// For a plan that has an `on_device`.
template <class Plan>
Plan moved(const Plan& plan, const nb::kwargs& keywords) {
  const Device device = device_from(keywords);
  const GilRelease release;
  return on_device(plan, device);
}

void bind_devices(nb::module_& module);
void bind_collector(nb::module_& module);
void bind_descriptions(nb::module_& module);
void bind_tables(nb::module_& module);
void bind_live_tables(nb::module_& module);
void bind_lookups(nb::module_& module);
void bind_top_k(nb::module_& module);
void bind_linear(nb::module_& module);
void bind_interaction(nb::module_& module);
void bind_batch_norm(nb::module_& module);
void bind_conv2d(nb::module_& module);
void bind_model_files(nb::module_& module);

}  // namespace quantjit::python
