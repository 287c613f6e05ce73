#include "base/pages.h"
#include "batch_norm/cpu_training.h"
#include "batch_norm/normalizer.h"
#include "batch_norm/statistics.h"

namespace quantjit {
namespace {

class JitNormInference final : public NormInferenceEngine {
 public:
  JitNormInference(Isa isa, const NormDesc& desc, std::span<const ref::NormChannel> channels)
      : normalizer_(isa, desc),
        memory_(allocate_pages(normalizer_.coefficient_bytes())),
        coefficients_{reinterpret_cast<float*>(memory_.get())} {
    for (std::size_t i = 0; i < channels.size(); ++i)
      coefficients_.set(i, ref::coefficients_of(channels[i]));
  }

  void run(const NormCall& call) const override { normalizer_.apply(call, coefficients_); }

 private:
  Normalizer normalizer_;
  std::shared_ptr<std::uint8_t> memory_;
  PackedCoefficients coefficients_;
};

/// The scratch memory holds: | packed coefficients | Moments per channel | Statistics' workspace |
class JitNormTraining final : public CpuNormTraining {
 public:
  JitNormTraining(Isa isa, const NormDesc& desc)
      : CpuNormTraining(desc),
        normalizer_(isa, desc),
        statistics_(isa, desc.options.type, desc.channels) {}

  std::size_t scratch_size() const override {
    return normalizer_.coefficient_bytes() +
           (desc().channels + statistics_.workspace_size()) * sizeof(Moments);
  }

 private:
  std::span<const Moments> measure(const NormCall& call) const override {
    const std::span totals(
        reinterpret_cast<Moments*>(call.scratch + normalizer_.coefficient_bytes()),
        desc().channels);
    std::ranges::fill(totals, Moments{});
    statistics_.accumulate(call.in, totals, totals.data() + totals.size(), call.executor);
    return totals;
  }

  void normalize(const NormCall& call, const TrainingStep& step,
                 std::span<const Moments> batch) const override {
    std::fill_n(call.scratch, normalizer_.coefficient_bytes(), std::byte{0});
    PackedCoefficients coefficients{reinterpret_cast<float*>(call.scratch)};
    for (std::size_t i = 0; i < batch.size(); ++i) {
      const ref::NormChannel trained = ref::trained_channel(step, i, batch[i], desc().options.eps);
      coefficients.set(i, ref::coefficients_of(trained));
    }
    normalizer_.apply(call, coefficients);
  }

  Normalizer normalizer_;
  Statistics statistics_;
};

}  // namespace

std::unique_ptr<const NormInferenceEngine> make_engine(JitBackend backend, const NormDesc& desc,
                                                       std::span<const ref::NormChannel> channels) {
  return std::make_unique<JitNormInference>(backend.isa, desc, channels);
}

std::unique_ptr<const NormTrainingEngine> make_engine(JitBackend backend, const NormDesc& desc) {
  return std::make_unique<JitNormTraining>(backend.isa, desc);
}

}  // namespace quantjit
