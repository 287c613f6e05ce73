#include "c_api/bridge.h"

using namespace quantjit;
using namespace quantjit::c_api;

namespace {

/// Returns null if the layer has shared filters. If it has local ones, checks that they are for
/// images of this size.
const LocalConv2d* local_filters(const qj_conv2d* layer, qj_size2d image) {
  const auto* local = std::get_if<LocalConv2d>(&value_of(layer));
  if (local == nullptr) return nullptr;
  const Size2d planned = local->image_size();
  require(image.height == planned.height && image.width == planned.width, "the image is ",
          image.height, " x ", image.width, ", but the local filters are for ", planned.height,
          " x ", planned.width);
  return local;
}

template <class Get>
auto get_or_zero(const qj_conv2d* layer, Get get) {
  return layer != nullptr ? std::visit(get, layer->value) : 0;
}

}  // namespace

qj_status qj_conv2d_create(const float* weights, size_t weights_size, const float* bias,
                           size_t bias_size, const qj_conv2d_options* options, qj_conv2d** layer,
                           qj_error* error) {
  return create(layer, error, [&]() -> Result<decltype(qj_conv2d::value)> {
    const qj_conv2d_options given = read(&deref(options, "options"));
    const Conv2dShape shape = shape_of(given);
    if (given.local_image.height == 0 && given.local_image.width == 0) {
      return {
          unwrap(Conv2d::create(shape, {weights, weights_size}, {bias, bias_size}, to_cpp(given)))};
    }
    return {unwrap(LocalConv2d::create(shape, to_cpp(given.local_image), {weights, weights_size},
                                       {bias, bias_size}, to_cpp(given)))};
  });
}

qj_status qj_conv2d_output_size(const qj_conv2d* layer, qj_size2d image, qj_size2d* output,
                                qj_error* error) {
  return call(error, [&] {
    const LocalConv2d* local = local_filters(layer, image);
    const Size2d size = local != nullptr
                            ? local->output_size()
                            : unwrap(std::get<Conv2d>(layer->value).output_size(to_cpp(image)));
    deref(output, "output") = {size.height, size.width};
  });
}

qj_status qj_conv2d_run(const qj_conv2d* layer, const float* in, size_t in_size, size_t batch,
                        qj_size2d image, float* out, size_t out_size, const qj_run_options* options,
                        qj_error* error) {
  return call(error, [&] {
    RunOptions run(options);
    const std::span output(out, out_size);
    if (const LocalConv2d* local = local_filters(layer, image))
      return local->run({in, in_size}, batch, output, {run.threads.get(), run.cuda_stream()});
    return std::get<Conv2d>(layer->value)
        .run({in, in_size}, batch, to_cpp(image), output, {run.threads.get(), run.cuda_stream()});
  });
}

size_t qj_conv2d_in_channels(const qj_conv2d* layer) {
  return get_or_zero(layer, [](const auto& conv) { return conv.shape().in_channels; });
}
size_t qj_conv2d_out_channels(const qj_conv2d* layer) {
  return get_or_zero(layer, [](const auto& conv) { return conv.shape().out_channels; });
}
int32_t qj_conv2d_isa(const qj_conv2d* layer) {
  return get_or_zero(layer, [](const auto& conv) { return to_c(conv.isa()); });
}
void qj_conv2d_free(qj_conv2d* layer) { delete layer; }
