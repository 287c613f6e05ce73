#include <variant>

#include "linear/engine.h"

namespace quantjit {
namespace {

class ReferenceEngine final : public LinearEngine {
 public:
  using Weights = std::variant<ref::QuantizedMatrix, std::vector<float>>;

  ReferenceEngine(Weights weights, std::vector<float> bias, const ref::Epilogue& epilogue)
      : weights_(std::move(weights)), bias_(std::move(bias)), epilogue_(epilogue) {}

  std::size_t scratch_size(std::size_t rows) const override {
    return quantized() != nullptr ? rows * ref::quantized_row_size(quantized()->grouping) : 0;
  }

  std::size_t packed_size() const override {
    const ref::QuantizedMatrix* matrix = quantized();
    if (matrix == nullptr) return (floats().size() + bias_.size()) * sizeof(float);
    return matrix->codes.size() + matrix->zero_points.size() +
           (matrix->scales.size() + bias_.size()) * sizeof(float);
  }

  LinearWeights unpack() const override { return {weights_, bias_}; }
  std::size_t panel_count() const override { return 1; }
  void prepare(const RowBatch& /*batch*/, std::size_t /*begin*/,
               std::size_t /*end*/) const override {}

  void multiply(const RowBatch& batch, const OutputBlock& block) const override {
    for (std::size_t row = block.first_row; row < block.end_row; ++row) {
      const std::byte* in = batch.in + row * batch.in_stride_bytes;
      std::byte* out = batch.out + row * batch.out_stride_bytes;
      if (const ref::QuantizedMatrix* matrix = quantized()) {
        ref::quantized_linear_row({in, batch.in_type, matrix->grouping.inputs}, *matrix, bias_,
                                  epilogue_, batch.scratch + scratch_size(row), out);
      } else {
        ref::float_linear_row({in, batch.in_type, floats().size() / bias_.size()}, floats(), bias_,
                              epilogue_, out);
      }
    }
  }

 private:
  const ref::QuantizedMatrix* quantized() const { return std::get_if<0>(&weights_); }
  const std::vector<float>& floats() const { return std::get<1>(weights_); }

  Weights weights_;
  std::vector<float> bias_;
  ref::Epilogue epilogue_;
};

}  // namespace

EnginePtr reference_engine(ref::QuantizedMatrix weights, std::vector<float> bias,
                           const ref::Epilogue& epilogue) {
  return std::make_unique<ReferenceEngine>(std::move(weights), std::move(bias), epilogue);
}

EnginePtr reference_engine(std::vector<float> weights, std::vector<float> bias,
                           const ref::Epilogue& epilogue) {
  return std::make_unique<ReferenceEngine>(std::move(weights), std::move(bias), epilogue);
}

}  // namespace quantjit
