#include "conv/engine.h"
#include "threads/parallel.h"

namespace quantjit {
namespace {

class ReferenceConv final : public ConvEngine {
 public:
  explicit ReferenceConv(FloatWeights filters) : filters_(std::move(filters)) {}

  void run(const ref::ConvCall& call, Executor* executor, CudaStream /*stream*/) const override {
    constexpr std::size_t kPixelsPerTask = 64;
    parallel_ranges(executor, call.batch * call.output.height * call.output.width, kPixelsPerTask,
                    [&](std::size_t begin, std::size_t end) {
                      for (std::size_t pixel = begin; pixel < end; ++pixel)
                        ref::convolve_pixel(call, filters_.weights, filters_.bias, pixel);
                    });
  }

  FloatWeights unpack() const override { return filters_; }

 private:
  FloatWeights filters_;
};

}  // namespace

std::unique_ptr<const ConvEngine> make_engine(ReferenceBackend, const ConvDesc& /*desc*/,
                                              std::span<const float> weights,
                                              std::vector<float> bias) {
  return std::make_unique<ReferenceConv>(
      FloatWeights{{weights.begin(), weights.end()}, std::move(bias)});
}

}  // namespace quantjit
