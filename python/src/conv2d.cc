#include <quantjit/conv2d.h>

#include "bindings.h"
#include "conv/stored.h"

namespace quantjit::python {
namespace {

using Sizes = std::array<std::size_t, 2>;

Conv2dShape shape_of_filters(std::span<const std::size_t> oihw, const Conv2dOptions& options) {
  return {checked_product(oihw[1], options.groups, "the number of input channels"),
          oihw[0],
          {oihw[2], oihw[3]}};
}

Conv2d create_conv(nb::handle weight, nb::handle bias, const nb::kwargs& keywords) {
  const auto options = options_from<Conv2dOptions>(keywords);
  const Array filters = Array::input(weight, Role::float32, "weight");
  filters.require_dimensions(4, "OIHW");
  const Conv2dShape shape = shape_of_filters(filters.shape(), options);
  const Array biases = Array::optional_vector(bias, shape.out_channels, "bias");
  return unlocked(
      [&] { return Conv2d::create(shape, filters.span<float>(), biases.span<float>(), options); });
}

LocalConv2d create_local_conv(nb::handle weight, nb::handle bias, Sizes image,
                              const nb::kwargs& keywords) {
  const auto options = options_from<Conv2dOptions>(keywords);
  const Array filters = Array::input(weight, Role::float32, "weight");
  filters.require_dimensions(6, "(output height, output width, O, I, H, W)");
  const std::span<const std::size_t> sizes = filters.shape();
  const Conv2dShape shape = shape_of_filters(sizes.subspan(2), options);
  const Array biases = Array::optional(bias, Role::float32, "bias");
  require(bias.is_none() || std::ranges::equal(biases.shape(), sizes.subspan(2, 1)) ||
              std::ranges::equal(biases.shape(), sizes.first(3)),
          "bias must have the shape ", shape_text(sizes.subspan(2, 1)), " or ",
          shape_text(sizes.first(3)));
  LocalConv2d layer = unlocked([&] {
    return LocalConv2d::create(shape, {image[0], image[1]}, filters.span<float>(),
                               biases.span<float>(), options);
  });
  const Size2d output = layer.output_size();
  require(output.height == sizes[0] && output.width == sizes[1], "weight is for an output of ",
          sizes[0], " x ", sizes[1], ", but the image gives ", output.height, " x ", output.width);
  return layer;
}

/// A checked NHWC input.
struct Images {
  Images(nb::handle x, const Conv2dShape& shape, Device device)
      : place(device, x), in(place.input(x, Role::float32, "x")) {
    if (in.shape().size() != 4 || in.shape()[3] != shape.in_channels) {
      fail(StatusCode::invalid_argument, "x has the shape ", shape_text(in.shape()),
           ", but must be NHWC: (batch, height, width, ", shape.in_channels, ")");
    }
  }

  std::size_t batch() const { return in.shape()[0]; }
  Size2d size() const { return {in.shape()[1], in.shape()[2]}; }
  Array output(nb::handle given, Size2d output_size, const Conv2dShape& shape) const {
    return place.output(
        given, std::array{batch(), output_size.height, output_size.width, shape.out_channels},
        Element::float32);
  }

  Place place;
  Array in;
};

nb::object run_conv(const Conv2d& layer, nb::handle input, nb::handle given) {
  const Images x(input, layer.shape(), layer.options().device);
  const Size2d size = x.size();
  const Array out = x.output(given, unwrap(layer.output_size(size)), layer.shape());
  unlocked([&, batch = x.batch()] {
    return layer.run(x.in.span<float>(), batch, size, out.span<float>(),
                     {&default_pool(), x.place.stream()});
  });
  return x.place.result(out);
}

nb::object run_local_conv(const LocalConv2d& layer, nb::handle input, nb::handle given) {
  const Images x(input, layer.shape(), layer.options().device);
  const Size2d image = layer.image_size();
  require(x.size().height == image.height && x.size().width == image.width, "x holds images of ",
          x.size().height, " x ", x.size().width, ", but the layer is for ", image.height, " x ",
          image.width);
  const Array out = x.output(given, layer.output_size(), layer.shape());
  unlocked([&, batch = x.batch()] {
    return layer.run(x.in.span<float>(), batch, out.span<float>(),
                     {&default_pool(), x.place.stream()});
  });
  return x.place.result(out);
}

template <class Conv>
nb::class_<Conv> conv_class(nb::module_& module, const char* name) {
  return plan_class<Conv>(module, name)
      .def("to", &moved<Conv>)
      .def_prop_ro("shape", [](const Conv& layer) {
        const Conv2dShape& shape = layer.shape();
        return nb::make_tuple(shape.in_channels, shape.out_channels, shape.kernel.height,
                              shape.kernel.width);
      });
}

}  // namespace

void bind_conv2d(nb::module_& module) {
  conv_class<Conv2d>(module, "Conv")
      .def_static("create", &create_conv, nullable("weight"), nullable("bias"), nb::arg("options"))
      .def("parameters",
           [](const Conv2d& layer) {
             const FloatWeights stored = stored_weights(layer);
             return nb::make_tuple(to_array<float>(stored.weights), to_array<float>(stored.bias));
           })
      .def("bias", [](const Conv2d& layer) { return to_array(stored_bias(layer)); })
      .def("run", &run_conv, nullable("x"), nullable("out"));
  conv_class<LocalConv2d>(module, "LocalConv")
      .def_static("create", &create_local_conv, nullable("weight"), nullable("bias"),
                  nb::arg("image"), nb::arg("options"))
      .def("run", &run_local_conv, nullable("x"), nullable("out"));
}

}  // namespace quantjit::python
