#include <quantjit/linear.h>

#include <cmath>

#include "checks.h"
#include "isa_choice.h"
#include "linear/linear_call.h"
#include "linear/weights.h"
#include "scratch.h"

namespace quantjit {
namespace {

constexpr std::size_t kMaxLinearSize = std::size_t{1} << 24;

void require_group(std::size_t group, WeightType type, const char* what) {
  require(group == 0 || group == 32 || group == 64 || group == 128 || group == 256, what, " is ",
          group, ", not 32, 64, 128 or 256");
  require(group == 0 || is_quantized(type), what, " is set, but the weights are floats");
}

void validate(const LinearShape& shape, const LinearOptions& options) {
  require_in_range(shape.inputs, 1, kMaxLinearSize, "the number of inputs");
  require_in_range(shape.outputs, 1, kMaxLinearSize, "the number of outputs");
  require_enum(options.weight_type, WeightType::float32, "the weight type");
  require_enum(options.weight_scales, WeightScales::per_tensor, "weight_scales");
  require_enum(options.weight_range, WeightRange::with_zero_points, "weight_range");
  require_group(options.weight_group, options.weight_type, "weight_group");
  require_group(options.activation_group, options.weight_type, "activation_group");
  require_scale_log2(options.input_scale_log2, "input_scale_log2");
  quantjit::validate(options.activation);
  quantjit::validate(options.output);
}

}  // namespace

struct Linear::Impl {
  Impl(const LinearShape& layer_shape, const LinearOptions& layer_options)
      : shape(layer_shape), options(layer_options), isa(choose_isa(options.isa)) {
    validate(shape, options);
  }

  ref::Epilogue epilogue() const {
    return {std::ldexp(1.0F, -options.input_scale_log2), options.activation, options.output};
  }

  void adopt(ref::QuantizedMatrix weights, std::vector<float> bias) {
    engine = isa.isa == Isa::reference
                 ? reference_engine(std::move(weights), std::move(bias), epilogue())
                 : quantized_engine(isa.isa, weights, bias, epilogue());
  }

  void adopt(std::vector<float> weights, std::vector<float> bias) {
    engine = isa.isa == Isa::reference
                 ? reference_engine(std::move(weights), std::move(bias), epilogue())
                 : float_engine(isa.isa, weights, float_type(options.weight_type), std::move(bias),
                                epilogue());
  }

  RowBatch checked_call(ConstFloatSpan in, std::size_t rows, FloatSpan out,
                        const LinearRunOptions& run) const {
    require_enum(in.type(), FloatType::bfloat16, "the input type");
    require_type(out.type(), options.output.type, "the output");
    const std::size_t in_stride = run.in_stride == 0 ? shape.inputs : run.in_stride;
    const std::size_t out_stride = run.out_stride == 0 ? shape.outputs : run.out_stride;
    const std::size_t in_extent = matrix_extent(rows, shape.inputs, in_stride, "the input");
    const std::size_t out_extent = matrix_extent(rows, shape.outputs, out_stride, "the output");
    require_size(in, in_extent, "the input");
    require_size(out, out_extent, "the output");
    const ByteRange read(in.data(), in_extent * size_of(in.type()));
    const ByteRange written(out.data(), out_extent * size_of(out.type()));
    require_apart(written, read, "the input");
    require_scratch_apart(run.scratch, read, written);
    return {static_cast<const std::byte*>(in.data()),
            in_stride * size_of(in.type()),
            in.type(),
            static_cast<std::byte*>(out.data()),
            out_stride * size_of(out.type()),
            run.scratch.data(),
            rows};
  }

  LinearShape shape;
  LinearOptions options;
  IsaChoice isa;
  EnginePtr engine;
};

Result<Linear> Linear::create(const LinearShape& shape, ConstFloatSpan weights,
                              std::span<const float> bias, const LinearOptions& options) {
  return guarded([&] {
    auto impl = std::make_shared<Impl>(shape, options);
    if (is_quantized(options.weight_type)) {
      ref::QuantizedMatrix matrix = quantize_weights(shape, weights, options);
      impl->adopt(std::move(matrix), checked_bias(bias, shape.outputs));
    } else {
      std::vector<float> rounded =
          round_weights(weights, shape.inputs * shape.outputs, float_type(options.weight_type));
      impl->adopt(std::move(rounded), checked_bias(bias, shape.outputs));
    }
    return Linear(std::move(impl));
  });
}

Result<Linear> Linear::from_quantized(const LinearShape& shape, const QuantizedWeights& weights,
                                      std::span<const float> bias, const LinearOptions& options) {
  return guarded([&] {
    auto impl = std::make_shared<Impl>(shape, options);
    require(is_quantized(options.weight_type),
            "quantized weights need a weight type of int8 or int4");
    ref::QuantizedMatrix matrix = import_weights(shape, weights, options);
    impl->adopt(std::move(matrix), checked_bias(bias, shape.outputs));
    return Linear(std::move(impl));
  });
}

Status Linear::run(ConstFloatSpan in, std::size_t rows, FloatSpan out,
                   const LinearRunOptions& options) const {
  return guarded([&] {
    RowBatch call = impl_->checked_call(in, rows, out, options);
    const Scratch scratch(options.scratch, scratch_size(rows));
    call.scratch = scratch.data();
    run_linear(*impl_->engine, impl_->shape, call, options.executor);
  });
}

LinearWeights PlanParts::of(const Linear& layer) { return layer.impl_->engine->unpack(); }

std::size_t Linear::scratch_size(std::size_t rows) const {
  return linear_scratch_size(*impl_->engine, rows);
}
std::size_t Linear::packed_size() const { return impl_->engine->packed_size(); }
const LinearShape& Linear::shape() const { return impl_->shape; }
const LinearOptions& Linear::options() const { return impl_->options; }
Isa Linear::isa() const { return impl_->isa.isa; }
std::string_view Linear::isa_reason() const { return impl_->isa.reason; }

}  // namespace quantjit
