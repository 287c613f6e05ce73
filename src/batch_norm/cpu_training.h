#pragma once

#include "batch_norm/engine.h"

namespace quantjit {

/// Training on the CPU: one pass measures the batch, and a second one normalizes it.
class CpuNormTraining : public NormTrainingEngine {
 public:
  explicit CpuNormTraining(const NormDesc& desc) : desc_(desc) {}

  void train(const NormCall& call, const TrainingStep& step) const final {
    const std::span<const Moments> batch = step.moments.empty() ? measure(call) : step.moments;
    normalize(call, step, batch);
    ref::store_statistics(step, batch, desc_.options.eps);
  }

  void accumulate(const NormCall& call, std::span<Moments> moments) const final {
    const std::span<const Moments> batch = measure(call);
    for (std::size_t channel = 0; channel < batch.size(); ++channel)
      moments[channel].merge(batch[channel]);
  }

 protected:
  const NormDesc& desc() const { return desc_; }

 private:
  /// Returns each channel's moments, which it keeps in the call's scratch memory.
  virtual std::span<const Moments> measure(const NormCall& call) const = 0;
  virtual void normalize(const NormCall& call, const TrainingStep& step,
                         std::span<const Moments> batch) const = 0;

  NormDesc desc_;
};

}  // namespace quantjit
