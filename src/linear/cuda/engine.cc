// The linear layer on a GPU.
#include "base/checks.h"
#include "linear/cuda/layer.h"

namespace quantjit {
namespace {

class GpuFloatProduct final : public GpuProduct {
 public:
  GpuFloatProduct(const cuda::Gpu& gpu, const LinearShape& shape, std::span<const float> weights)
      : outputs_(shape.outputs),
        program_(gpu, write_source(shape)),
        weights_(cuda::pack_float_weights(gpu, 1, shape.inputs, shape.outputs,
                                          [&](std::size_t output, std::size_t k) {
                                            return weights[output * shape.inputs + k];
                                          })) {}

  std::size_t scratch_size(std::size_t /*rows*/) const override { return 0; }
  std::size_t packed_size() const override { return weights_.size_bytes(); }

  void launch(gpu::LinearArgs args, std::byte* /*scratch*/, CudaStream stream) const override {
    args.weights = weights_.data();
    const std::size_t rows = args.results.rows;
    const cuda::TiledKernel& tile = cuda::fastest_tile(tiles_, program_.gpu(), rows, outputs_);
    program_.launch(tile.kernel, tile.blocks(rows, outputs_), stream, args);
  }

 private:
  cuda::Source write_source(const LinearShape& shape) {
    cuda::Source source("linear/cuda/float_layer.cuh");
    source.define("Layer", {{"kDepth", shape.inputs}, {"kOutputs", shape.outputs}, {"kGroups", 1}});
    tiles_ = cuda::add_float_tiles(source, "multiply_floats", "LinearArgs", shape.outputs);
    return source;
  }

  std::size_t outputs_;
  std::vector<cuda::TiledKernel> tiles_;
  cuda::Program program_;
  cuda::DeviceArray<float> weights_;
};

std::shared_ptr<const GpuProduct> make_gpu_product(const cuda::Gpu& gpu, const LinearShape& shape,
                                                   const LinearWeights& stored) {
  if (const auto* matrix = std::get_if<ref::QuantizedMatrix>(&stored.weights))
    return make_integer_product(gpu, *matrix);
  return std::make_shared<GpuFloatProduct>(gpu, shape, std::get<1>(stored.weights));
}

/// It keeps the weights on the host too, for saving the layer and for moving it.
class CudaLinear final : public LinearEngine {
 public:
  CudaLinear(const cuda::Gpu& gpu, const LinearDesc& desc, LinearWeights weights)
      : gpu_(gpu),
        desc_(desc),
        stored_(std::make_shared<const LinearWeights>(std::move(weights))),
        product_(make_gpu_product(gpu, desc.shape, *stored_)),
        bias_(cuda::padded_bias(gpu, stored_->bias)) {}

  std::size_t scratch_size(std::size_t rows) const override { return product_->scratch_size(rows); }
  RowBlocking row_blocking() const override { return {4096, 128}; }
  std::size_t packed_size() const override { return product_->packed_size() + bias_.size_bytes(); }
  LinearWeights unpack() const override { return *stored_; }

  LinearEnginePtr with_activation(const LinearDesc& desc) const override {
    auto copy = std::make_unique<CudaLinear>(*this);
    copy->desc_ = desc;
    return copy;
  }

  void run(const LinearCall& call, Executor* /*executor*/) const override {
    if (call.rows == 0) return;
    const cuda::ContextScope scope(gpu_);
    check_buffers(call);
    const ref::Epilogue epilogue = desc_.epilogue();
    gpu::LinearArgs args{};
    args.in = {call.in, call.in_stride_bytes, cuda::for_kernel(call.in_type)};
    args.input_factor = epilogue.input_factor;
    args.results = {.out = call.out,
                    .rows = call.rows,
                    .stride = call.out_stride_bytes / size_of(epilogue.output.type),
                    .bias = bias_.data(),
                    .clamp = cuda::for_kernel(epilogue.activation),
                    .output = cuda::for_kernel(epilogue.output),
                    .x0 = call.x0,
                    .x = call.x};
    product_->launch(args, call.scratch, call.stream);
  }

 private:
  void check_buffers(const LinearCall& call) const {
    const auto require_matrix = [&](const void* data, std::size_t width, FloatType type,
                                    std::size_t stride_bytes, const char* what) {
      cuda::require_on_gpu(gpu_, data, (call.rows - 1) * stride_bytes + width * size_of(type),
                           size_of(type), what);
    };
    const auto [inputs, outputs] = desc_.shape;
    require_matrix(call.in, inputs, call.in_type, call.in_stride_bytes, "the input");
    require_matrix(call.out, outputs, desc_.options.output.type, call.out_stride_bytes,
                   "the output");
    cuda::require_on_gpu(gpu_, call.scratch, scratch_size(call.rows), 1, "the scratch memory");
    if (call.x0 == nullptr) return;
    cuda::require_on_gpu(gpu_, std::span(call.x0, call.rows * outputs), "the cross term x0");
    cuda::require_on_gpu(gpu_, std::span(call.x, call.rows * outputs), "the cross term x");
  }

  const cuda::Gpu& gpu_;
  LinearDesc desc_;
  std::shared_ptr<const LinearWeights> stored_;
  std::shared_ptr<const GpuProduct> product_;
  cuda::DeviceArray<float> bias_;
};

}  // namespace

LinearEnginePtr make_engine(CudaBackend backend, const LinearDesc& desc, LinearWeights weights) {
  return std::make_unique<CudaLinear>(cuda::Gpu::at(backend.gpu), desc, std::move(weights));
}

}  // namespace quantjit
