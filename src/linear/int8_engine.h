#pragma once

#include "gemm/int8/activation_rows.h"
#include "gemm/int8/packed_weights.h"
#include "linear/blocked_engine.h"

namespace quantjit {

/// Integer products in vector registers.
class Int8Engine final : public BlockedEngine {
 public:
  Int8Engine(Isa isa, const LinearDesc& desc, PackedInt8Weights weights);

  const PackedInt8Weights& weights() const { return weights_; }

  std::size_t packed_size() const override { return weights_.size(); }
  LinearWeights unpack() const override;
  LinearEnginePtr with_activation(const LinearDesc& desc) const override;

 private:
  std::size_t block_rows() const override { return block_rows_; }
  std::size_t pass_scratch_size(std::size_t rows) const override {
    return activations_.scratch_size(rows);
  }
  std::size_t panel_count() const override { return weights_.panels().count(); }
  void prepare(const LinearCall& pass, std::size_t begin, std::size_t end) const override;
  void multiply(const LinearCall& pass, const OutputBlock& block) const override;

  jit::KernelPtr panel_kernel(const LinearOptions& options, std::size_t panel) const;

  PackedInt8Weights weights_;
  ActivationRows activations_;
  std::size_t block_rows_;
  std::size_t out_size_;
  jit::KernelPtr kernel_;
  jit::KernelPtr last_kernel_;
};

/// Only a build for x86 has it.
LinearEnginePtr make_amx_engine(const LinearDesc& desc, const ref::QuantizedMatrix& weights,
                                std::span<const float> bias);

}  // namespace quantjit
