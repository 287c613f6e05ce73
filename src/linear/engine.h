// The ways of running a linear layer: quantized kernels, float kernels, or the reference.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include <quantjit/linear.h>

#include "plan_parts.h"
#include "ref/linear.h"

namespace quantjit {

/// Consecutive rows of a call, with scratch memory for them alone.
struct RowBatch {
  const std::byte* in;
  std::size_t in_stride_bytes;
  FloatType in_type;
  std::byte* out;
  std::size_t out_stride_bytes;
  std::byte* scratch;  ///< Aligned to a cache line.
  std::size_t rows;
};

/// A block of the output. It starts at a multiple of jit::kRowMultiple.
struct OutputBlock {
  std::size_t first_row;
  std::size_t end_row;
  std::size_t first_panel;
  std::size_t end_panel;
};

class LinearEngine {
 public:
  /// No block has more rows.
  static constexpr std::size_t kBlockRows = 96;

  virtual ~LinearEngine() = default;

  virtual std::size_t block_rows() const { return kBlockRows; }
  virtual std::size_t scratch_size(std::size_t rows) const = 0;
  virtual std::size_t packed_size() const = 0;
  virtual LinearWeights unpack() const = 0;
  /// Into how many parts the outputs may be divided.
  virtual std::size_t panel_count() const = 0;

  /// Brings some of the batch's rows into its scratch memory.
  virtual void prepare(const RowBatch& batch, std::size_t begin, std::size_t end) const = 0;
  /// The block's rows have been prepared.
  virtual void multiply(const RowBatch& batch, const OutputBlock& block) const = 0;
};

using EnginePtr = std::unique_ptr<const LinearEngine>;

/// `bias` has one value per output.
EnginePtr quantized_engine(Isa isa, const ref::QuantizedMatrix& weights,
                           std::span<const float> bias, const ref::Epilogue& epilogue);
EnginePtr float_engine(Isa isa, std::span<const float> weights, FloatType weight_type,
                       std::vector<float> bias, const ref::Epilogue& epilogue);
EnginePtr reference_engine(ref::QuantizedMatrix weights, std::vector<float> bias,
                           const ref::Epilogue& epilogue);
EnginePtr reference_engine(std::vector<float> weights, std::vector<float> bias,
                           const ref::Epilogue& epilogue);

}  // namespace quantjit
