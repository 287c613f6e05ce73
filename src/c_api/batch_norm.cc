#include <bit>

#include "c_api/bridge.h"

using namespace quantjit;
using namespace quantjit::c_api;

namespace {

static_assert(sizeof(qj_moments) == sizeof(Moments) &&
              offsetof(qj_moments, squared_deviations) == offsetof(Moments, squared_deviations));

/// One element per channel, or none for a null pointer.
template <class T>
std::span<T> optional_span(T* data, size_t channels) {
  return {data, data != nullptr ? channels : 0};
}

BatchNormParameters norm_parameters(const qj_batch_norm_parameters* parameters, size_t channels) {
  const qj_batch_norm_parameters& given = deref(parameters, "parameters");
  return {{given.mean, channels},
          {given.variance, channels},
          optional_span(given.weight, channels),
          optional_span(given.bias, channels)};
}

TrainingStep training_step(const qj_training_step& given, size_t channels) {
  return {optional_span(given.weight, channels),
          optional_span(given.bias, channels),
          optional_span(given.running_mean, channels),
          optional_span(given.running_variance, channels),
          number_or(TrainingStep().momentum, given.momentum, given.momentum_is_zero),
          optional_span(given.mean, channels),
          optional_span(given.inverse_deviation, channels),
          optional_span(reinterpret_cast<const Moments*>(given.moments), channels)};
}

}  // namespace

qj_status qj_batch_norm_create(const qj_batch_norm_parameters* parameters,
                               const qj_batch_norm_options* options, qj_batch_norm** layer,
                               qj_error* error) {
  return create(layer, error, [&] {
    const qj_batch_norm_options given = read(&deref(options, "options"));
    return BatchNorm::create(norm_parameters(parameters, given.channels), to_cpp(given));
  });
}

qj_status qj_batch_norm_run(const qj_batch_norm* layer, qj_const_floats in, size_t batch,
                            size_t spatial, qj_floats out, const qj_run_options* options,
                            qj_error* error) {
  return call(error, [&] {
    RunOptions run(options);
    return value_of(layer).run(to_cpp(in), {batch, spatial}, to_cpp(out),
                               {run.threads.get(), {}, run.cuda_stream()});
  });
}

size_t qj_batch_norm_channels(const qj_batch_norm* layer) {
  return layer != nullptr ? layer->value.channels() : 0;
}
int32_t qj_batch_norm_isa(const qj_batch_norm* layer) {
  return layer != nullptr ? to_c(layer->value.isa()) : 0;
}
void qj_batch_norm_free(qj_batch_norm* layer) { delete layer; }

qj_status qj_fold_batch_norm(const qj_batch_norm_parameters* parameters,
                             const qj_batch_norm_options* options, float* weights,
                             size_t weights_size, float* bias, qj_error* error) {
  return call(error, [&] {
    const qj_batch_norm_options given = read(&deref(options, "options"));
    return fold_batch_norm(norm_parameters(parameters, given.channels), to_cpp(given).eps,
                           std::span(weights, weights_size), std::span(bias, given.channels));
  });
}

qj_status qj_batch_norm_training_create(const qj_batch_norm_options* options,
                                        qj_batch_norm_training** layer, qj_error* error) {
  return create(layer, error, [&] {
    const qj_batch_norm_options given = read(&deref(options, "options"));
    return BatchNormTraining::create(given.channels, to_cpp(given));
  });
}

qj_status qj_batch_norm_training_run(const qj_batch_norm_training* layer, qj_const_floats in,
                                     size_t batch, size_t spatial, qj_floats out,
                                     const qj_training_step* step, const qj_run_options* options,
                                     qj_error* error) {
  return call(error, [&] {
    RunOptions run(options);
    const BatchNormTraining& plan = value_of(layer);
    return plan.run(to_cpp(in), {batch, spatial}, to_cpp(out),
                    training_step(read(step), plan.channels()),
                    {run.threads.get(), run.scratch_span(), run.cuda_stream()});
  });
}

qj_status qj_batch_norm_training_accumulate(const qj_batch_norm_training* layer, qj_const_floats in,
                                            size_t batch, size_t spatial, qj_moments* moments,
                                            const qj_run_options* options, qj_error* error) {
  return call(error, [&] {
    RunOptions run(options);
    const BatchNormTraining& plan = value_of(layer);
    return plan.accumulate(to_cpp(in), {batch, spatial},
                           {reinterpret_cast<Moments*>(moments), plan.channels()},
                           {run.threads.get(), run.scratch_span(), run.cuda_stream()});
  });
}

size_t qj_batch_norm_training_scratch_size(const qj_batch_norm_training* layer) {
  return layer != nullptr ? layer->value.scratch_size() : 0;
}
int32_t qj_batch_norm_training_isa(const qj_batch_norm_training* layer) {
  return layer != nullptr ? to_c(layer->value.isa()) : 0;
}
void qj_batch_norm_training_free(qj_batch_norm_training* layer) { delete layer; }

qj_moments qj_moments_merge(qj_moments first, qj_moments second) {
  auto merged = std::bit_cast<Moments>(first);
  merged.merge(std::bit_cast<Moments>(second));
  return std::bit_cast<qj_moments>(merged);
}
