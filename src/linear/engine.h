// The interface between a linear layer's plan and its back ends.
#pragma once

#include <cmath>
#include <cstddef>
#include <memory>

#include "base/backend.h"
#include "base/checks.h"
#include "linear/stored.h"

namespace quantjit {

/// A layer whose shape and options have been checked.
struct LinearDesc {
  ref::Epilogue epilogue() const {
    return {std::ldexp(1.0F, -options.input_scale_log2), options.activation, options.output};
  }

  LinearShape shape;
  LinearOptions options;
};

/// One call whose buffers have been checked, or some consecutive rows of one.
struct LinearCall {
  /// Up to `count` rows from `first` on, of a layer with this many outputs.
  LinearCall part(std::size_t first, std::size_t count, std::size_t outputs) const {
    LinearCall some = *this;
    some.in += first * in_stride_bytes;
    some.out += first * out_stride_bytes;
    some.rows = std::min(count, rows - first);
    if (x0 != nullptr) {
      some.x0 += first * outputs;
      some.x += first * outputs;
    }
    return some;
  }

  const std::byte* in;
  std::size_t in_stride_bytes;
  FloatType in_type;
  std::byte* out;
  std::size_t out_stride_bytes;
  std::byte* scratch;  ///< Aligned to a cache line.
  std::size_t rows;
  // The terms of a cross layer, or null.
  const float* x0 = nullptr;
  const float* x = nullptr;
  CudaStream stream = nullptr;
};

/// Checks a call's buffers. The result has no scratch memory yet.
LinearCall checked_call(const LinearDesc& layer, ConstFloatSpan in, std::size_t rows, FloatSpan out,
                        const LinearRunOptions& options);

struct RowBlocking {
  /// The size of the fewest blocks, of nearly equal size, that hold this many rows.
  std::size_t rows_for(std::size_t rows) const {
    return rows <= most ? most : round_up(ceil_div(rows, ceil_div(rows, most)), multiple);
  }

  std::size_t most;
  std::size_t multiple;  ///< It divides `most`.
};

class LinearEngine {
 public:
  virtual ~LinearEngine() = default;

  virtual std::size_t scratch_size(std::size_t rows) const = 0;
  virtual void run(const LinearCall& call, Executor* executor) const = 0;
  virtual std::size_t packed_size() const = 0;
  /// The smallest calls at which the engine runs at its full speed.
  virtual RowBlocking row_blocking() const = 0;
  virtual LinearWeights unpack() const = 0;
  /// An engine that shares this one's packed weights. `desc` differs only in its activation.
  virtual std::unique_ptr<const LinearEngine> with_activation(const LinearDesc& desc) const = 0;
};

using LinearEnginePtr = std::unique_ptr<const LinearEngine>;

const LinearEngine& engine_of(const Linear& layer);

LinearEnginePtr make_engine(ReferenceBackend, const LinearDesc& desc, LinearWeights weights);
LinearEnginePtr make_engine(JitBackend backend, const LinearDesc& desc, LinearWeights weights);
LinearEnginePtr make_engine(CudaBackend backend, const LinearDesc& desc, LinearWeights weights);

}  // namespace quantjit
