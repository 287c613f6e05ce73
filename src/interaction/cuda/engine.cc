// The dot interaction on a GPU.
#include "interaction/engine.h"

#include "base/checks.h"
#include "cuda/memory.h"
#include "cuda/program.h"
#include "interaction/cuda/args.h"

namespace quantjit {
namespace {

class CudaInteraction final : public InteractionEngine {
 public:
  CudaInteraction(const cuda::Gpu& gpu, const InteractionDesc& desc)
      : desc_(desc),
        bands_(ceil_div(desc.shape.features, gpu::kBandFeatures)),
        program_(gpu, write_source()) {}

  void run(const InteractionCall& call, Executor* /*executor*/) const override {
    if (call.batch == 0) return;
    const cuda::ContextScope scope(program_.gpu());
    const auto require_matrix = [&](const float* data, std::size_t width, std::size_t stride,
                                    const char* what) {
      cuda::require_on_gpu(program_.gpu(), std::span(data, (call.batch - 1) * stride + width),
                           what);
    };
    const auto [features, dim] = desc_.shape;
    require_matrix(call.in.others, (features - 1) * dim, call.others_stride, "the input");
    require_matrix(call.in.first, dim, call.first_stride, "the first feature");
    require_matrix(call.out, desc_.outputs(), call.out_stride, "the output");
    program_.launch(0, call.batch * bands_ * bands_, call.stream,
                    gpu::InteractionArgs{call.in.first, call.in.others, call.first_stride,
                                         call.others_stride, call.out, call.out_stride});
  }

 private:
  cuda::Source write_source() const {
    cuda::Source source("interaction/cuda/pairs.cuh");
    source.define("Layer", {{"kFeatures", desc_.shape.features},
                            {"kDim", desc_.shape.dim},
                            {"kPrepended", desc_.prepended()}});
    const std::size_t band_bytes = sizeof(float) * gpu::kBandFeatures * gpu::kPairPitch;
    source.add_kernel({"PairTile<Layer>::run", "InteractionArgs", gpu::kPairThreads,
                       std::min<std::size_t>(bands_, 2) * band_bytes, 8});
    return source;
  }

  InteractionDesc desc_;
  std::size_t bands_;
  cuda::Program program_;
};

}  // namespace

InteractionEnginePtr make_engine(CudaBackend backend, const InteractionDesc& desc) {
  return std::make_unique<CudaInteraction>(cuda::Gpu::at(backend.gpu), desc);
}

}  // namespace quantjit
