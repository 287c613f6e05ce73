#include "conv/engine.h"
#include "conv/tiling.h"

namespace quantjit {
namespace {

FloatProduct::Shape product_shape(const ConvDesc& desc) {
  const std::size_t groups = desc.options.groups;
  const std::size_t channels = desc.shape.in_channels / groups;
  const std::size_t outputs = desc.shape.out_channels / groups;
  const std::size_t taps = desc.shape.kernel.height * desc.shape.kernel.width;
  const bool is_depthwise = channels == 1 && groups > 1;
  if (is_depthwise) {
    return {.channels = 1,
            .outputs = desc.shape.out_channels,
            .taps = taps,
            .multiplier = outputs,
            .positions = desc.positions};
  }
  return {.channels = channels,
          .outputs = outputs,
          .taps = taps,
          .groups = groups,
          .positions = desc.positions};
}

class JitConv final : public ConvEngine {
 public:
  JitConv(Isa isa, const ConvDesc& desc, std::span<const float> weights, std::vector<float> bias)
      : product_(isa, product_shape(desc), weights, FloatType::float32, std::move(bias),
                 {.activation = desc.options.activation}) {}

  void run(const ref::ConvCall& call, Executor* executor, CudaStream /*stream*/) const override {
    if (call.is_local) {
      run_local_filters(product_, call, executor);
    } else {
      run_shared_filters(product_, call, executor);
    }
  }

  FloatWeights unpack() const override { return product_.unpack(); }

 private:
  FloatProduct product_;
};

}  // namespace

std::unique_ptr<const ConvEngine> make_engine(JitBackend backend, const ConvDesc& desc,
                                              std::span<const float> weights,
                                              std::vector<float> bias) {
  return std::make_unique<JitConv>(backend.isa, desc, weights, std::move(bias));
}

}  // namespace quantjit
