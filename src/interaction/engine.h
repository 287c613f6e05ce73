// The interface between the dot interaction's plan and its back ends.
#pragma once

#include <memory>

#include "base/backend.h"
#include "ref/interaction.h"

namespace quantjit {

/// A shape with checked options.
struct InteractionDesc {
  std::size_t prepended() const {
    return options.first_feature == FirstFeature::prepend ? shape.dim : 0;
  }
  std::size_t outputs() const {
    return prepended() + ref::pairs_before(shape.features, shape.features);
  }

  DotInteractionShape shape;
  DotInteractionOptions options;
};

/// One call whose buffers have been checked. Strides count elements.
struct InteractionCall {
  ref::Sample in;
  std::size_t first_stride;
  std::size_t others_stride;
  float* out;
  std::size_t out_stride;
  std::size_t batch;
  CudaStream stream = nullptr;
};

class InteractionEngine {
 public:
  virtual ~InteractionEngine() = default;

  virtual void run(const InteractionCall& call, Executor* executor) const = 0;
};

using InteractionEnginePtr = std::unique_ptr<const InteractionEngine>;

InteractionEnginePtr make_engine(ReferenceBackend, const InteractionDesc& desc);
InteractionEnginePtr make_engine(JitBackend backend, const InteractionDesc& desc);
InteractionEnginePtr make_engine(CudaBackend backend, const InteractionDesc& desc);

}  // namespace quantjit
