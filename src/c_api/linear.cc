#include "c_api/bridge.h"

using namespace quantjit;
using namespace quantjit::c_api;

namespace {

template <class Layers>
qj_status run_layers(const Layers* layers, qj_const_floats in, size_t rows, qj_floats out,
                     const qj_run_options* options, qj_error* error) {
  return call(error, [&] {
    RunOptions run(options);
    return value_of(layers).run(to_cpp(in), rows, to_cpp(out),
                                {run.in_stride, run.out_stride, run.threads.get(),
                                 run.scratch_span(), run.cross(), run.cuda_stream()});
  });
}

}  // namespace

qj_status qj_linear_create(qj_const_floats weights, const float* bias, size_t bias_size,
                           const qj_linear_options* options, qj_linear** layer, qj_error* error) {
  return create(layer, error, [&] {
    const qj_linear_options given = read(&deref(options, "options"));
    return Linear::create(shape_of(given), to_cpp(weights), {bias, bias_size}, to_cpp(given));
  });
}

qj_status qj_linear_from_quantized(const qj_quantized_weights* weights, const float* bias,
                                   size_t bias_size, const qj_linear_options* options,
                                   qj_linear** layer, qj_error* error) {
  return create(layer, error, [&] {
    const qj_linear_options given = read(&deref(options, "options"));
    const qj_quantized_weights& arrays = deref(weights, "weights");
    return Linear::from_quantized(shape_of(given),
                                  {{arrays.codes, arrays.codes_size},
                                   {arrays.scales, arrays.scales_size},
                                   {arrays.zero_points, arrays.zero_points_size}},
                                  {bias, bias_size}, to_cpp(given));
  });
}

qj_status qj_linear_run(const qj_linear* layer, qj_const_floats in, size_t rows, qj_floats out,
                        const qj_run_options* options, qj_error* error) {
  return run_layers(layer, in, rows, out, options, error);
}

size_t qj_linear_scratch_size(const qj_linear* layer, size_t rows) {
  return layer != nullptr ? layer->value.scratch_size(rows) : 0;
}
size_t qj_linear_inputs(const qj_linear* layer) {
  return layer != nullptr ? layer->value.shape().inputs : 0;
}
size_t qj_linear_outputs(const qj_linear* layer) {
  return layer != nullptr ? layer->value.shape().outputs : 0;
}
int32_t qj_linear_isa(const qj_linear* layer) {
  return layer != nullptr ? to_c(layer->value.isa()) : 0;
}
void qj_linear_free(qj_linear* layer) { delete layer; }

qj_status qj_linear_chain_create(const qj_linear* const* layers, size_t count, size_t cross_every,
                                 qj_linear_chain** chain, qj_error* error) {
  return create(chain, error, [&] {
    require_valid(std::span(layers, count), "the layers");
    std::vector<Linear> plans;
    for (const qj_linear* layer : std::span(layers, count)) plans.push_back(value_of(layer));
    return LinearChain::create(plans, {cross_every});
  });
}

qj_status qj_linear_chain_run(const qj_linear_chain* chain, qj_const_floats in, size_t rows,
                              qj_floats out, const qj_run_options* options, qj_error* error) {
  return run_layers(chain, in, rows, out, options, error);
}

size_t qj_linear_chain_scratch_size(const qj_linear_chain* chain, size_t rows) {
  return chain != nullptr ? chain->value.scratch_size(rows) : 0;
}
void qj_linear_chain_free(qj_linear_chain* chain) { delete chain; }
