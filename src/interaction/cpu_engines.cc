// The dot interaction on the CPU, one sample at a time.
#include <array>
#include <cstring>

#include "base/checks.h"
#include "base/cpu_facts.h"
#include "interaction/engine.h"
#include "interaction/pair_generator.h"
#include "threads/parallel.h"

namespace quantjit {
namespace {

class CpuInteraction : public InteractionEngine {
 public:
  explicit CpuInteraction(const InteractionDesc& desc) : desc_(desc) {}

  void run(const InteractionCall& call, Executor* executor) const final {
    constexpr std::size_t kProductsPerTask = std::size_t{1} << 20;
    const std::size_t grain = kProductsPerTask / (desc_.outputs() * shape().dim);
    parallel_ranges(executor, call.batch, grain, [&](std::size_t begin, std::size_t end) {
      for (std::size_t i = begin; i < end; ++i) {
        const ref::Sample sample{call.in.first + i * call.first_stride,
                                 call.in.others + i * call.others_stride};
        float* out = call.out + i * call.out_stride;
        std::memcpy(out, sample.first, desc_.prepended() * sizeof(float));
        multiply(sample, sample.others + (i + 1 < end ? call.others_stride : 0),
                 out + desc_.prepended());
      }
    });
  }

 protected:
  const DotInteractionShape& shape() const { return desc_.shape; }

 private:
  virtual void multiply(ref::Sample sample, const float* upcoming, float* out) const = 0;

  InteractionDesc desc_;
};

class ReferenceInteraction final : public CpuInteraction {
 public:
  using CpuInteraction::CpuInteraction;

 private:
  void multiply(ref::Sample sample, const float* /*upcoming*/, float* out) const override {
    ref::dot_products(shape(), sample, out);
  }
};

/// A sample is transposed onto the stack. One that does not fit there is taken in pieces of `dim`,
/// and each piece continues the sums that the one before left in the output.
class JitInteraction final : public CpuInteraction {
 public:
  JitInteraction(const IsaFacts& isa, const InteractionDesc& desc)
      : CpuInteraction(desc),
        depth_(std::min(desc.shape.dim,
                        kStackValues / round_up(desc.shape.features, isa.lanes) / 4 * 4)) {
    const std::size_t dim = desc.shape.dim;
    for (std::size_t done = 0; done < dim; done += depth_) {
      const std::size_t depth = std::min(depth_, dim - done);
      const bool repeats = pieces_.size() >= 2 && depth == depth_;
      pieces_.push_back(repeats ? pieces_.back()
                                : jit::pair_kernel(isa.isa, {desc.shape, depth, done != 0}));
    }
  }

 private:
  static constexpr std::size_t kStackValues = 7168;

  void multiply(ref::Sample sample, const float* upcoming, float* out) const override {
    alignas(kCacheLine) std::array<float, kStackValues> transposed;  // NOLINT(*-member-init)
    jit::PairArgs args{sample.first, sample.others, transposed.data(), out, upcoming};
    for (std::size_t i = 0; i < pieces_.size(); ++i) {
      args.first = sample.first + i * depth_;
      args.others = sample.others + i * depth_;
      (*pieces_[i])(&args);
    }
  }

  std::size_t depth_;
  std::vector<jit::KernelPtr> pieces_;
};

}  // namespace

InteractionEnginePtr make_engine(ReferenceBackend, const InteractionDesc& desc) {
  return std::make_unique<ReferenceInteraction>(desc);
}

InteractionEnginePtr make_engine(JitBackend backend, const InteractionDesc& desc) {
  return std::make_unique<JitInteraction>(facts_of(backend.isa), desc);
}

}  // namespace quantjit
