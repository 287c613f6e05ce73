#include <quantjit/batch_norm.h>

#include "batch_norm/stored.h"
#include "bindings.h"

namespace quantjit::python {
namespace {

/// An input whose channels may be on any axis. It is treated as channels-first: the axes before the
/// channels count as the batch, and those after them as spatial.
struct NormInput {
  NormInput(nb::handle x, std::ptrdiff_t axis, Device device)
      : place(device, x), in(place.input(x, Role::floats, "x")) {
    const auto dimensions = std::ssize(in.shape());
    require(dimensions >= 2, "x needs at least two dimensions, and has ", dimensions);
    require(axis >= -dimensions && axis < dimensions, "channel_axis is ", axis, ", but x has ",
            dimensions, " dimensions");
    const auto position = static_cast<std::size_t>(axis < 0 ? axis + dimensions : axis);
    channels = in.shape()[position];
    shape = {product_of(in.shape().first(position)), product_of(in.shape().subspan(position + 1))};
  }

  /// The options for a plan that serves this one input.
  BatchNormOptions options(const nb::dict& keywords) const {
    BatchNormOptions result{.type = in.floats().type()};
    fill_options(keywords, result);
    return result;
  }

  Place place;
  Array in;
  std::size_t channels;
  BatchShape shape;
};

struct Parameters {
  Parameters(nb::handle running_mean, nb::handle running_var, nb::handle weights, nb::handle biases)
      : mean(Array::input(running_mean, Role::float32, "running_mean")) {
    mean.require_dimensions(1, "a vector");
    require(!running_var.is_none(), "running_var is None");
    const std::size_t count = mean.shape()[0];
    rest = {Array::optional_vector(running_var, count, "running_var"),
            Array::optional_vector(weights, count, "weight"),
            Array::optional_vector(biases, count, "bias")};
  }

  BatchNormParameters spans() const {
    return {mean.span<float>(), rest[0].span<float>(), rest[1].span<float>(),
            rest[2].span<float>()};
  }

  Array mean;
  std::array<Array, 3> rest;  ///< The variance, the weight and the bias.
};

nb::object normalize(const BatchNorm& layer, const NormInput& x, nb::handle given) {
  require(x.channels == layer.channels(), "x has ", x.channels,
          " channels, but the statistics have ", layer.channels());
  const Array out = x.place.output(given, x.in.shape(), x.in.element());
  unlocked([&] {
    return layer.run(x.in.floats(), x.shape, out.floats(), {&default_pool(), {}, x.place.stream()});
  });
  return x.place.result(out);
}

int axis_of(const BatchNorm& layer) {
  return layer.options().layout == ChannelLayout::channels_last ? -1 : 1;
}

BatchNorm create_norm(const Parameters& parameters, const nb::kwargs& keywords) {
  const auto options = options_from<BatchNormOptions>(keywords);
  return unlocked([&] { return BatchNorm::create(parameters.spans(), options); });
}

nb::object infer(nb::handle input, std::ptrdiff_t axis, const Parameters& parameters,
                 const nb::dict& keywords) {
  const NormInput x(input, axis, options_from<BatchNormOptions>(keywords).device);
  const BatchNormOptions options = x.options(keywords);
  return normalize(unlocked([&] { return BatchNorm::create(parameters.spans(), options); }), x,
                   nb::none());
}

/// Returns the output, and the batch's mean and inverse deviation.
nb::tuple train(nb::handle input, std::ptrdiff_t axis, nb::handle running_mean,
                nb::handle running_var, nb::handle weight, nb::handle bias, double momentum,
                const nb::dict& keywords) {
  const NormInput x(input, axis, options_from<BatchNormOptions>(keywords).device);
  const auto updated = [&](nb::handle value, const char* name) {
    return value.is_none() ? Array()
                           : x.place.output(value, {&x.channels, 1}, Element::float32, name);
  };
  const auto read = [&](nb::handle value, const char* name) {
    Array array = x.place.optional(value, Role::float32, name);
    if (!value.is_none()) array.require_shape({&x.channels, 1});
    return array;
  };
  const std::array floats = {read(weight, "weight"), read(bias, "bias"),
                             updated(running_mean, "running_mean"),
                             updated(running_var, "running_var")};
  const Array mean = x.place.output(nb::none(), {&x.channels, 1}, Element::float64);
  const Array inverse_deviation = x.place.output(nb::none(), {&x.channels, 1}, Element::float64);
  const Array out = x.place.output(nb::none(), x.in.shape(), x.in.element());
  const TrainingStep step{floats[0].span<float>(),
                          floats[1].span<float>(),
                          floats[2].span<float>(),
                          floats[3].span<float>(),
                          momentum,
                          mean.span<double>(),
                          inverse_deviation.span<double>()};
  const BatchNormOptions options = x.options(keywords);
  const auto plan = unlocked([&] { return BatchNormTraining::create(x.channels, options); });
  const Array scratch = x.place.scratch(plan.scratch_size());
  const BatchNormRunOptions how{&default_pool(), scratch.span<std::byte>(), x.place.stream()};
  unlocked([&] { return plan.run(x.in.floats(), x.shape, out.floats(), step, how); });
  return nb::make_tuple(x.place.result(out), mean.source(), inverse_deviation.source());
}

void fold(const Parameters& parameters, double eps, nb::handle weight, nb::handle bias) {
  const std::array layer = {Array::in_place(weight, "weight"), Array::in_place(bias, "bias")};
  require(layer[0].element() == Element::float32 && layer[1].element() == Element::float32,
          "only float32 can be folded into");
  unlocked([&] {
    return fold_batch_norm(parameters.spans(), eps, layer[0].span<float>(), layer[1].span<float>());
  });
}

}  // namespace

void bind_batch_norm(nb::module_& module) {
  nb::class_<Parameters>(module, "NormParameters")
      .def(nb::init<nb::handle, nb::handle, nb::handle, nb::handle>(), nullable("running_mean"),
           nullable("running_var"), nullable("weight"), nullable("bias"));
  plan_class<BatchNorm>(module, "BatchNorm")
      .def_static("create", &create_norm, nb::arg("parameters"), nb::arg("options"))
      .def(
          "run",
          [](const BatchNorm& layer, nb::handle x, nb::handle out) {
            return normalize(layer, NormInput(x, axis_of(layer), layer.options().device), out);
          },
          nullable("x"), nullable("out"))
      .def("to", &moved<BatchNorm>)
      .def("parameters",
           [](const BatchNorm& layer) {
             const BatchNormParameters stored = stored_parameters(layer);
             return nb::make_tuple(to_array(stored.weight), to_array(stored.bias),
                                   to_array(stored.mean), to_array(stored.variance));
           })
      .def_prop_ro("channels", &BatchNorm::channels);
  module.def("infer", &infer, nullable("x"), nb::arg("axis"), nb::arg("parameters"),
             nb::arg("options"));
  module.def("train", &train, nullable("x"), nb::arg("axis"), nullable("running_mean"),
             nullable("running_var"), nullable("weight"), nullable("bias"), nb::arg("momentum"),
             nb::arg("options"));
  module.def("fold", &fold);
}

}  // namespace quantjit::python
