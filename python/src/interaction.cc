#include <quantjit/interaction.h>

#include "bindings.h"

namespace quantjit::python {
namespace {

DotInteraction create_interaction(const nb::kwargs& keywords) {
  DotInteractionShape shape;
  DotInteractionOptions options;
  fill_options(keywords, shape, options);
  return unlocked([&] { return DotInteraction::create(shape, options); });
}

nb::object run_interaction(const DotInteraction& plan, nb::handle x, nb::handle given_first,
                           nb::handle given) {
  const Place place(plan.options().device, x);
  const Array in = place.input(x, Role::float32, "x", Rows::strided);
  const Array first = place.optional(given_first, Role::float32, "first");
  const std::size_t dim = plan.shape().dim;
  const std::size_t features = plan.shape().features - (given_first.is_none() ? 0 : 1);
  const std::size_t batch = in.shape().empty() ? 0 : in.shape()[0];
  const auto has_shape = [](const Array& array, std::initializer_list<std::size_t> shape) {
    return std::ranges::equal(array.shape(), shape);
  };
  if (!has_shape(in, {batch, features * dim}) && !has_shape(in, {batch, features, dim})) {
    fail(StatusCode::invalid_argument, "x has the shape ", shape_text(in.shape()), ", not (batch, ",
         features * dim, ") or (batch, ", features, ", ", dim, ")");
  }
  if (!given_first.is_none() && !has_shape(first, {batch, dim}))
    fail(StatusCode::invalid_argument, "first has the shape ", shape_text(first.shape()), ", not (",
         batch, ", ", dim, ")");
  const Array out = place.output(given, std::array{batch, plan.outputs()}, Element::float32, "out",
                                 Rows::strided);
  if (batch == 0) return place.result(out);
  unlocked([&] {
    return plan.run(in.span<const float>(), batch, out.span<float>(),
                    {in.row_stride(), out.row_stride(), &default_pool(), first.span<const float>(),
                     place.stream()});
  });
  return place.result(out);
}

}  // namespace

void bind_interaction(nb::module_& module) {
  plan_class<DotInteraction>(module, "Interaction")
      .def_static("create", &create_interaction)
      .def("to",
           [](const DotInteraction& plan, const nb::kwargs& keywords) {
             DotInteractionOptions options = plan.options();
             options.device = device_from(keywords);
             return unlocked([&] { return DotInteraction::create(plan.shape(), options); });
           })
      .def("run", &run_interaction, nullable("x"), nullable("first"), nullable("out"))
      .def_prop_ro("features", [](const DotInteraction& plan) { return plan.shape().features; })
      .def_prop_ro("dim", [](const DotInteraction& plan) { return plan.shape().dim; })
      .def_prop_ro("outputs", &DotInteraction::outputs);
}

}  // namespace quantjit::python
