#include <vector>

#include "batch_norm/cpu_training.h"
#include "threads/parallel.h"

namespace quantjit {
namespace {

template <class Body>
void for_each_channel(const NormCall& call, Body body) {
  constexpr std::size_t kTaskValues = std::size_t{1} << 14;
  parallel_ranges(call.executor, call.in.channels, kTaskValues / (call.in.values_per_channel() + 1),
                  [&](std::size_t begin, std::size_t end) {
                    for (std::size_t channel = begin; channel < end; ++channel) body(channel);
                  });
}

class ReferenceNormInference final : public NormInferenceEngine {
 public:
  ReferenceNormInference(const NormDesc& desc, std::span<const ref::NormChannel> channels)
      : activation_(desc.options.activation) {
    for (const ref::NormChannel& channel : channels)
      coefficients_.push_back(ref::coefficients_of(channel));
  }

  void run(const NormCall& call) const override {
    for_each_channel(call, [&](std::size_t channel) {
      ref::normalize_channel(call.in, channel, coefficients_[channel], activation_, call.out);
    });
  }

 private:
  Activation activation_;
  std::vector<ref::Coefficients> coefficients_;
};

class ReferenceNormTraining final : public CpuNormTraining {
 public:
  using CpuNormTraining::CpuNormTraining;

  std::size_t scratch_size() const override { return desc().channels * sizeof(Moments); }

 private:
  std::span<const Moments> measure(const NormCall& call) const override {
    const std::span batch(reinterpret_cast<Moments*>(call.scratch), desc().channels);
    for_each_channel(call, [&](std::size_t channel) {
      batch[channel] = ref::measure_channel(call.in, channel);
    });
    return batch;
  }

  void normalize(const NormCall& call, const TrainingStep& step,
                 std::span<const Moments> batch) const override {
    const BatchNormOptions& options = desc().options;
    for_each_channel(call, [&](std::size_t channel) {
      const ref::NormChannel trained =
          ref::trained_channel(step, channel, batch[channel], options.eps);
      ref::normalize_channel(call.in, channel, ref::coefficients_of(trained), options.activation,
                             call.out);
    });
  }
};

}  // namespace

std::unique_ptr<const NormInferenceEngine> make_engine(ReferenceBackend, const NormDesc& desc,
                                                       std::span<const ref::NormChannel> channels) {
  return std::make_unique<ReferenceNormInference>(desc, channels);
}

std::unique_ptr<const NormTrainingEngine> make_engine(ReferenceBackend, const NormDesc& desc) {
  return std::make_unique<ReferenceNormTraining>(desc);
}

}  // namespace quantjit
