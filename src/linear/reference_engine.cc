#include <variant>

#include "linear/blocked_engine.h"

namespace quantjit {
namespace {

class ReferenceLinear final : public BlockedEngine {
 public:
  ReferenceLinear(const LinearDesc& desc, LinearWeights stored)
      : BlockedEngine(Isa::reference, desc.shape),
        stored_(std::move(stored)),
        epilogue_(desc.epilogue()) {}

  std::size_t pass_scratch_size(std::size_t rows) const override {
    return quantized() != nullptr ? rows * ref::quantized_row_size(quantized()->grouping) : 0;
  }

  std::size_t packed_size() const override {
    const ref::QuantizedMatrix* matrix = quantized();
    if (matrix == nullptr) return (floats().size() + stored_.bias.size()) * sizeof(float);
    return matrix->codes.size() + matrix->zero_points.size() +
           (matrix->scales.size() + stored_.bias.size()) * sizeof(float);
  }

  LinearWeights unpack() const override { return stored_; }
  LinearEnginePtr with_activation(const LinearDesc& desc) const override {
    return std::make_unique<ReferenceLinear>(desc, stored_);
  }
  std::size_t panel_count() const override { return 1; }
  void prepare(const LinearCall& /*pass*/, std::size_t /*begin*/,
               std::size_t /*end*/) const override {}

  void multiply(const LinearCall& pass, const OutputBlock& block) const override {
    for (std::size_t row = block.first_row; row < block.end_row; ++row) {
      const std::byte* in = pass.in + row * pass.in_stride_bytes;
      std::byte* out = pass.out + row * pass.out_stride_bytes;
      if (const ref::QuantizedMatrix* matrix = quantized()) {
        ref::quantized_linear_row({in, pass.in_type, shape().inputs}, *matrix, stored_.bias,
                                  epilogue_, pass.scratch + pass_scratch_size(row), out);
      } else {
        ref::float_linear_row({in, pass.in_type, shape().inputs}, floats(), stored_.bias, epilogue_,
                              out);
      }
    }
  }

 private:
  const ref::QuantizedMatrix* quantized() const { return std::get_if<0>(&stored_.weights); }
  const std::vector<float>& floats() const { return std::get<1>(stored_.weights); }

  LinearWeights stored_;
  ref::Epilogue epilogue_;
};

}  // namespace

LinearEnginePtr make_engine(ReferenceBackend, const LinearDesc& desc, LinearWeights weights) {
  return std::make_unique<ReferenceLinear>(desc, std::move(weights));
}

}  // namespace quantjit
