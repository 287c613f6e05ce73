#include <quantjit/linear.h>

#include "base/checks.h"
#include "base/plan_access.h"
#include "base/scratch.h"
#include "jit/isa_choice.h"
#include "linear/engine.h"
#include "linear/weights.h"

namespace quantjit {
namespace {

LinearDesc checked_layer(const LinearShape& shape, const LinearOptions& options) {
  validate(shape);
  validate(options);
  if (!is_quantized(options.weight_type)) {
    require(options.weight_group == 0, "weight_group is set, but the weights are floats");
    require(options.activation_group == 0, "activation_group is set, but the weights are floats");
    require(options.int8_mode == Int8Mode::accurate,
            "int8_mode is set, but the weights are floats");
  }
  return {shape, options};
}

void check_cross_terms(const CrossTerms& cross, std::size_t count, FloatType out_type,
                       ByteRange written, ByteRange scratch) {
  require(out_type == FloatType::float32, "a cross layer's output must be float32, not ",
          spelling(out_type));
  for (const auto& [term, name] :
       {std::pair{cross.x0, "the cross term x0"}, {cross.x, "the cross term x"}}) {
    require_size(term, count, name);
    require_apart(written, term.first(count), name);
    require(!scratch.overlaps(term.first(count)), "the scratch memory overlaps ", name);
  }
}

IsaChoice isa_for(const LinearOptions& options) {
  return is_quantized(options.weight_type) ? choose_isa_for_integers(options.isa, options.device)
                                           : choose_isa(options.isa, options.device);
}

}  // namespace

LinearCall checked_call(const LinearDesc& layer, ConstFloatSpan in, std::size_t rows, FloatSpan out,
                        const LinearRunOptions& options) {
  const LinearShape& shape = layer.shape;
  require_stream_suits(layer.options.device, options.stream);
  require_enum(in.type(), "the input type");
  require_type(out.type(), layer.options.output.type, "the output");
  const std::size_t in_stride = options.in_stride == 0 ? shape.inputs : options.in_stride;
  const std::size_t out_stride = options.out_stride == 0 ? shape.outputs : options.out_stride;
  const std::size_t in_extent = matrix_extent(rows, shape.inputs, in_stride, "the input");
  const std::size_t out_extent = matrix_extent(rows, shape.outputs, out_stride, "the output");
  require_size(in, in_extent, "the input");
  require_size(out, out_extent, "the output");
  const ByteRange read(in.data(), in_extent * size_of(in.type()));
  const ByteRange written(out.data(), out_extent * size_of(out.type()));
  require_apart(written, read, "the input");
  require_scratch_apart(options.scratch, read, written);
  if (options.cross)
    check_cross_terms(*options.cross, rows * shape.outputs, out.type(), written, options.scratch);
  return {.in = static_cast<const std::byte*>(in.data()),
          .in_stride_bytes = in_stride * size_of(in.type()),
          .in_type = in.type(),
          .out = static_cast<std::byte*>(out.data()),
          .out_stride_bytes = out_stride * size_of(out.type()),
          .scratch = nullptr,
          .rows = rows,
          .x0 = options.cross ? options.cross->x0.data() : nullptr,
          .x = options.cross ? options.cross->x.data() : nullptr,
          .stream = options.stream};
}

struct Linear::Impl {
  /// The weights are made last, so that bad options are refused before anything large is allocated.
  template <class MakeWeights>
  Impl(const LinearDesc& layer, const MakeWeights& make_weights, std::span<const float> given_bias)
      : desc(layer), isa(isa_for(desc.options)) {
    LinearWeights weights{make_weights(), checked_bias(given_bias, desc.shape.outputs)};
    bias = weights.bias;
    engine = engine_for(backend_of(isa.isa, desc.options.device), desc, std::move(weights));
  }
  Impl(const Impl& other, const LinearDesc& layer)
      : desc(layer),
        isa(other.isa),
        bias(other.bias),
        engine(other.engine->with_activation(desc)) {}
  Impl(const Impl& other, const LinearDesc& layer, Device device)
      : Impl(layer, other.engine->unpack(), device) {}
  Impl(LinearDesc layer, LinearWeights stored, Device device)
      : Impl(
            checked_layer(layer.shape, with_device(layer.options, device)),
            [&] { return std::move(stored.weights); }, stored.bias) {}

  LinearDesc desc;
  IsaChoice isa;
  std::vector<float> bias;
  LinearEnginePtr engine;
};

Result<Linear> Linear::create(const LinearShape& shape, ConstFloatSpan weights,
                              std::span<const float> bias, const LinearOptions& options) {
  const auto convert = [&]() -> decltype(LinearWeights::weights) {
    if (is_quantized(options.weight_type)) return quantize_weights(shape, weights, options);
    return round_weights(weights, shape.inputs * shape.outputs, float_type(options.weight_type));
  };
  return guarded(
      [&] { return Linear(make_plan<Impl>(checked_layer(shape, options), convert, bias)); });
}

Result<Linear> Linear::from_quantized(const LinearShape& shape, const QuantizedWeights& weights,
                                      std::span<const float> bias, const LinearOptions& options) {
  const auto import = [&] { return import_weights(shape, weights, options); };
  return guarded(
      [&] { return Linear(make_plan<Impl>(checked_layer(shape, options), import, bias)); });
}

Status Linear::run(ConstFloatSpan in, std::size_t rows, FloatSpan out,
                   const LinearRunOptions& options) const {
  return guarded([&] {
    LinearCall call = checked_call(impl_->desc, in, rows, out, options);
    const Scratch scratch(options.scratch, scratch_size(rows), impl_->desc.options.device);
    call.scratch = scratch.data();
    impl_->engine->run(call, options.executor);
  });
}

std::size_t Linear::scratch_size(std::size_t rows) const {
  return impl_->engine->scratch_size(rows) + Scratch::kSlack;
}
std::size_t Linear::packed_size() const { return impl_->engine->packed_size(); }
const LinearShape& Linear::shape() const { return impl_->desc.shape; }
const LinearOptions& Linear::options() const { return impl_->desc.options; }
Isa Linear::isa() const { return impl_->isa.isa; }
std::string_view Linear::isa_reason() const { return impl_->isa.reason; }

Linear with_activation(const Linear& layer, Activation activation) {
  LinearOptions options = layer.options();
  options.activation = activation;
  const LinearDesc desc = checked_layer(layer.shape(), options);
  return retry_if_refused([&] {
    // The packed weights suit only generated code, so the reference needs a copy of its own.
    if (jit::was_code_refused() && isa_for(options).isa != layer.isa())
      return PlanAccess::derive(layer, desc, options.device);
    return PlanAccess::derive(layer, desc);
  });
}

Linear on_device(const Linear& layer, Device device) {
  return retry_if_refused(
      [&] { return PlanAccess::derive(layer, PlanAccess::impl(layer).desc, device); });
}

const LinearEngine& engine_of(const Linear& layer) { return *PlanAccess::impl(layer).engine; }

std::span<const float> stored_bias(const Linear& layer) { return PlanAccess::impl(layer).bias; }

LinearWeights stored_weights(const Linear& layer) {
  return PlanAccess::impl(layer).engine->unpack();
}

}  // namespace quantjit
