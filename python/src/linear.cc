#include <quantjit/linear_chain.h>

#include "bindings.h"
#include "linear/stored.h"

namespace quantjit::python {
namespace {

Linear create_linear(nb::handle weight, nb::handle bias, const nb::kwargs& keywords) {
  const auto options = options_from<LinearOptions>(keywords);
  const Array weights = Array::input(weight, Role::floats, "weight");
  weights.require_dimensions(2, "(outputs, inputs)");
  const Array biases = Array::optional_vector(bias, weights.shape()[0], "bias");
  const LinearShape shape{weights.shape()[1], weights.shape()[0]};
  return unlocked(
      [&] { return Linear::create(shape, weights.floats(), biases.span<float>(), options); });
}

/// `Linear.from_quantized` has checked the types and shapes of the codes, scales and zero points.
Linear import_linear(nb::handle codes, nb::handle scales, nb::handle zero_points, nb::handle bias,
                     const nb::kwargs& keywords) {
  const auto options = options_from<LinearOptions>(keywords);
  const std::array parts = {Array::in_place(codes, "codes"), Array::in_place(scales, "scales"),
                            Array::in_place(zero_points, "zero_points")};
  const LinearShape shape{parts[0].shape()[1], parts[0].shape()[0]};
  const Array biases = Array::optional_vector(bias, shape.outputs, "bias");
  const QuantizedWeights weights{parts[0].span<std::int8_t>(), parts[1].span<float>(),
                                 parts[2].span<std::int32_t>()};
  return unlocked(
      [&] { return Linear::from_quantized(shape, weights, biases.span<float>(), options); });
}

Array cross_term(const Place& place, nb::handle term, const char* name, const Shape& shape) {
  Array array = place.input(term, Role::float32, name);
  if (!std::ranges::equal(array.shape(), shape))
    fail(StatusCode::invalid_argument, name, " has the shape ", shape_text(array.shape()),
         ", but the output has ", shape_text(shape));
  return array;
}

const LinearOptions& last_options(const Linear& layer) { return layer.options(); }
const LinearOptions& last_options(const LinearChain& chain) {
  return chain.layers().back().options();
}

/// `terms` is null, or holds x0 and x.
template <class Plan>
nb::object run_linear(const Plan& layer, nb::handle x, nb::handle given,
                      const std::array<nb::handle, 2>* terms, bool is_cross_network = false) {
  const Place place(last_options(layer).device, x);
  const Array in = is_cross_network ? place.input(x, Role::float32, "x")
                                    : place.input(x, Role::floats, "x", Rows::strided);
  if (in.shape().empty() || in.shape().back() != layer.shape().inputs) {
    fail(StatusCode::invalid_argument, "x has the shape ", shape_text(in.shape()),
         ", but the layer takes (..., ", layer.shape().inputs, ")");
  }
  Shape shape(in.shape().begin(), in.shape().end());
  shape.back() = layer.shape().outputs;
  const std::size_t rows = product_of(in.shape().first(shape.size() - 1));
  const Array out =
      place.output(given, shape, element_of(last_options(layer).output.type), "out", Rows::strided);
  const Array scratch = place.scratch(layer.scratch_size(rows));
  LinearRunOptions options{
      in.row_stride(), out.row_stride(), &default_pool(), scratch.span<std::byte>(), {},
      place.stream()};
  const Array x0 = terms != nullptr ? cross_term(place, (*terms)[0], "x0", shape) : Array();
  const Array added = terms != nullptr ? cross_term(place, (*terms)[1], "x", shape) : Array();
  if (terms != nullptr) options.cross = {x0.span<const float>(), added.span<const float>()};
  unlocked([&] { return layer.run(in.floats(), rows, out.floats(), options); });
  return place.result(out);
}

nb::tuple linear_parameters(const Linear& layer) {
  const LinearWeights stored = stored_weights(layer);
  return nb::make_tuple(to_array<float>(weight_values(stored)), to_array<float>(stored.bias));
}

/// The codes, scales and zero points of a layer with integer weights.
nb::tuple linear_codes(const Linear& layer) {
  const LinearWeights stored = stored_weights(layer);
  const auto* matrix = std::get_if<ref::QuantizedMatrix>(&stored.weights);
  require(matrix != nullptr, "the weights are floats");
  return nb::make_tuple(to_array<std::int8_t>(matrix->codes, Element::int8),
                        to_array<float>(matrix->scales),
                        to_array<std::int8_t>(matrix->zero_points, Element::int8));
}

void bind_chain(nb::module_& module) {
  nb::class_<LinearChain>(module, "LinearChain")
      .def_static("create",
                  [](const std::vector<Linear>& layers, std::size_t cross_every) {
                    return unwrap(LinearChain::create(layers, {cross_every}));
                  })
      .def(
          "run",
          [](const LinearChain& chain, nb::handle x, nb::handle out) {
            return run_linear(chain, x, out, nullptr, chain.options().cross_every != 0);
          },
          nullable("x"), nullable("out"))
      .def_prop_ro("layers",
                   [](const LinearChain& chain) {
                     return std::vector(chain.layers().begin(), chain.layers().end());
                   })
      .def_prop_ro("cross_every",
                   [](const LinearChain& chain) { return chain.options().cross_every; })
      .def_prop_ro(
          "device",
          [](const LinearChain& chain) { return cuda::device_name(last_options(chain).device); })
      .def_prop_ro("isa",
                   [](const LinearChain& chain) { return isa_name(chain.layers()[0].isa()); })
      .def_prop_ro("isa_reason",
                   [](const LinearChain& chain) { return chain.layers()[0].isa_reason(); });
}

}  // namespace

void bind_linear(nb::module_& module) {
  bind_chain(module);
  plan_class<Linear>(module, "Linear")
      .def_static("create", &create_linear, nullable("weight"), nullable("bias"),
                  nb::arg("options"))
      .def_static("from_quantized", &import_linear, nb::arg("codes"), nb::arg("scales"),
                  nb::arg("zero_points"), nullable("bias"), nb::arg("options"))
      .def(
          "run",
          [](const Linear& layer, nb::handle x, nb::handle out) {
            return run_linear(layer, x, out, nullptr);
          },
          nullable("x"), nullable("out"))
      .def(
          "cross",
          [](const Linear& layer, nb::handle input, nb::handle x0, nb::handle x, nb::handle out) {
            const std::array terms = {x0, x};
            return run_linear(layer, input, out, &terms);
          },
          nullable("input"), nullable("x0"), nullable("x"), nullable("out"))
      .def("to", &moved<Linear>)
      .def("with_relu",
           [](const Linear& layer, bool has_relu) {
             return with_activation(layer, has_relu ? Activation::relu() : Activation{});
           })
      .def("bias", [](const Linear& layer) { return to_array(stored_bias(layer)); })
      .def("codes", &linear_codes)
      .def("parameters", &linear_parameters)
      .def_prop_ro("inputs", [](const Linear& layer) { return layer.shape().inputs; })
      .def_prop_ro("outputs", [](const Linear& layer) { return layer.shape().outputs; });
}

}  // namespace quantjit::python
