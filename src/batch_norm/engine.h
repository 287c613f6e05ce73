// The interfaces between batch norm's plans and their back ends.
#pragma once

#include <memory>
#include <span>

#include "base/backend.h"
#include "ref/batch_norm.h"

namespace quantjit {

/// A layer whose channel count and options have been checked.
struct NormDesc {
  std::size_t channels;
  BatchNormOptions options;
};

/// One call whose buffers have been checked.
struct NormCall {
  ref::ChannelTensor in;
  std::byte* out;  ///< Null if the call only measures.
  Executor* executor;
  CudaStream stream;
  std::byte* scratch = nullptr;  ///< For training. It is aligned to a cache line.
};

class NormInferenceEngine {
 public:
  virtual ~NormInferenceEngine() = default;

  virtual void run(const NormCall& call) const = 0;
};

class NormTrainingEngine {
 public:
  virtual ~NormTrainingEngine() = default;

  virtual std::size_t scratch_size() const = 0;
  /// Changes the step's statistics last, so that a failing executor leaves them as they were.
  virtual void train(const NormCall& call, const TrainingStep& step) const = 0;
  /// Merges each channel's statistics into `moments`.
  virtual void accumulate(const NormCall& call, std::span<Moments> moments) const = 0;
};

std::unique_ptr<const NormInferenceEngine> make_engine(ReferenceBackend, const NormDesc& desc,
                                                       std::span<const ref::NormChannel> channels);
std::unique_ptr<const NormInferenceEngine> make_engine(JitBackend backend, const NormDesc& desc,
                                                       std::span<const ref::NormChannel> channels);
std::unique_ptr<const NormInferenceEngine> make_engine(CudaBackend backend, const NormDesc& desc,
                                                       std::span<const ref::NormChannel> channels);

std::unique_ptr<const NormTrainingEngine> make_engine(ReferenceBackend, const NormDesc& desc);
std::unique_ptr<const NormTrainingEngine> make_engine(JitBackend backend, const NormDesc& desc);
std::unique_ptr<const NormTrainingEngine> make_engine(CudaBackend backend, const NormDesc& desc);

}  // namespace quantjit
