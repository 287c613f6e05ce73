// The interface between a convolution's plan and its back ends.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/backend.h"
#include "gemm/float/product.h"
#include "ref/conv2d.h"

namespace quantjit {

/// A layer whose shape and options have been checked.
struct ConvDesc {
  Conv2dShape shape;
  Conv2dOptions options;
  /// Only local filters have this: the number of output positions, each with filters of its own.
  std::optional<std::size_t> positions;
};

class ConvEngine {
 public:
  virtual ~ConvEngine() = default;

  /// The batch is not empty.
  virtual void run(const ref::ConvCall& call, Executor* executor, CudaStream stream) const = 0;
  virtual FloatWeights unpack() const = 0;
};

/// The weights are checked, and `bias` has one value for each position and output.
std::unique_ptr<const ConvEngine> make_engine(ReferenceBackend, const ConvDesc& desc,
                                              std::span<const float> weights,
                                              std::vector<float> bias);
std::unique_ptr<const ConvEngine> make_engine(JitBackend backend, const ConvDesc& desc,
                                              std::span<const float> weights,
                                              std::vector<float> bias);
std::unique_ptr<const ConvEngine> make_engine(CudaBackend backend, const ConvDesc& desc,
                                              std::span<const float> weights,
                                              std::vector<float> bias);

}  // namespace quantjit
