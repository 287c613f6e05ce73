#include <vector>

#include "batch_norm/cpu_training.h"
#include "threads/parallel.h"

namespace quantjit {
namespace {

constexpr std::size_t kReferenceTaskValues = std::size_t{1} << 14;

void normalize_planes(const NormCall& call, std::span<const ref::Coefficients> channels,
                      const Activation& activation) {
  parallel_ranges(call.executor, call.in.outer * call.in.channels,
                  kReferenceTaskValues / call.in.inner, [&](std::size_t begin, std::size_t end) {
                    for (std::size_t plane = begin; plane < end; ++plane)
                      ref::normalize_plane(call.in, plane, channels, activation, call.out);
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
    normalize_planes(call, coefficients_, activation_);
  }

 private:
  Activation activation_;
  std::vector<ref::Coefficients> coefficients_;
};

/// The scratch memory holds each channel's Moments, and then each one's Coefficients.
class ReferenceNormTraining final : public CpuNormTraining {
 public:
  using CpuNormTraining::CpuNormTraining;

  std::size_t scratch_size() const override {
    return desc().channels * (sizeof(Moments) + sizeof(ref::Coefficients));
  }

 private:
  std::span<const Moments> measure(const NormCall& call) const override {
    const std::span batch(reinterpret_cast<Moments*>(call.scratch), desc().channels);
    parallel_ranges(call.executor, batch.size(),
                    kReferenceTaskValues / (call.in.values_per_channel() + 1),
                    [&](std::size_t begin, std::size_t end) {
                      for (std::size_t i = begin; i < end; ++i)
                        batch[i] = ref::measure_channel(call.in, i);
                    });
    return batch;
  }

  void normalize(const NormCall& call, const TrainingStep& step,
                 std::span<const Moments> batch) const override {
    const std::span channels(
        reinterpret_cast<ref::Coefficients*>(call.scratch + batch.size_bytes()), batch.size());
    for (std::size_t i = 0; i < batch.size(); ++i)
      channels[i] =
          ref::coefficients_of(ref::trained_channel(step, i, batch[i], desc().options.eps));
    normalize_planes(call, channels, desc().options.activation);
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
