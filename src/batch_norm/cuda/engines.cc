// Batch norm on a GPU.
#include <vector>

#include "base/checks.h"
#include "batch_norm/cuda/args.h"
#include "batch_norm/engine.h"
#include "cuda/memory.h"
#include "cuda/program.h"

namespace quantjit {
namespace {

static_assert(gpu::kValuesPerLane == ref::kValuesPerLane && gpu::kSumLanes == ref::kSumLanes &&
              sizeof(gpu::Moments) == sizeof(Moments));

/// The kernels in their order. Inference has only the first.
enum NormKernel : std::size_t {
  kNormalize,
  kMeasureColumns,
  kMeasurePlanes,
  kMergeBlocks,
  kFinishStep
};

/// How many vectors lie between two of one thread.
std::size_t vector_span(std::size_t channels, FloatType type) {
  const std::size_t bytes = channels * size_of(type);
  return bytes % 16 == 0 ? round_up(std::size_t{gpu::kNormThreads}, bytes / 16) : gpu::kNormThreads;
}

cuda::Source inference_source(const NormDesc& desc,
                              const char* file = "batch_norm/cuda/normalize.cuh") {
  cuda::Source source(file);
  source.define("Layer", {{"kChannels", desc.channels},
                          {"kFloatType", desc.options.type},
                          {"kSpan", vector_span(desc.channels, desc.options.type)}});
  source.add_kernel({"Normalizer<Layer>::run", "NormalizeArgs", gpu::kNormThreads, 0, 4});
  return source;
}

cuda::Source training_source(const NormDesc& desc) {
  cuda::Source source = inference_source(desc, "batch_norm/cuda/training.cuh");
  source.add_kernel({"measure_columns<Layer>", "MeasureArgs", gpu::kNormThreads});
  source.add_kernel({"measure_planes<Layer>", "MeasureArgs", gpu::kSumLanes,
                     2 * sizeof(double) * gpu::kSumLanes});
  source.add_kernel({"merge_blocks<Layer>", "MeasureArgs", gpu::kNormThreads});
  source.add_kernel({"finish_step<Layer>", "TrainArgs", gpu::kNormThreads});
  return source;
}

void require_tensors_on(const cuda::Gpu& gpu, const NormCall& call) {
  const std::size_t bytes = call.in.size_bytes();
  cuda::require_on_gpu(gpu, call.in.data, bytes, size_of(call.in.type), "the input");
  if (call.out != nullptr)
    cuda::require_on_gpu(gpu, call.out, bytes, size_of(call.in.type), "the output");
}

gpu::NormTensor tensor_of(const NormCall& call) {
  return {call.in.data, call.in.outer, call.in.inner};
}

void launch_normalize(const cuda::Program& program, const NormCall& call, const float* coefficients,
                      Activation activation) {
  const std::size_t span = vector_span(call.in.channels, call.in.type);
  const std::size_t threads = ceil_div(call.in.size_bytes(), 16 * span * gpu::kNormVectors) * span;
  program.launch(kNormalize, ceil_div(threads, gpu::kNormThreads), call.stream,
                 gpu::NormalizeArgs{tensor_of(call), ~gpu::U64{0} / call.in.inner, call.out,
                                    coefficients, cuda::for_kernel(activation)});
}

std::vector<float> coefficient_arrays(std::span<const ref::NormChannel> channels) {
  std::vector<float> arrays(4 * channels.size());
  for (std::size_t i = 0; i < channels.size(); ++i) {
    const auto [prescale, offset, scale, bias] = ref::coefficients_of(channels[i]);
    std::size_t array = 0;
    for (const float term : {prescale, offset, scale, bias})
      arrays[array++ * channels.size() + i] = term;
  }
  return arrays;
}

class CudaNormInference final : public NormInferenceEngine {
 public:
  CudaNormInference(const cuda::Gpu& gpu, const NormDesc& desc,
                    std::span<const ref::NormChannel> channels)
      : activation_(desc.options.activation),
        program_(gpu, inference_source(desc)),
        coefficients_(gpu, coefficient_arrays(channels)) {}

  void run(const NormCall& call) const override {
    const cuda::ContextScope scope(program_.gpu());
    require_tensors_on(program_.gpu(), call);
    launch_normalize(program_, call, coefficients_.data(), activation_);
  }

 private:
  Activation activation_;
  cuda::Program program_;
  cuda::DeviceArray<float> coefficients_;
};

/// The scratch memory holds the coefficients, each channel's moments, and those of a pass of
/// blocks.
class CudaNormTraining final : public NormTrainingEngine {
 public:
  CudaNormTraining(const cuda::Gpu& gpu, const NormDesc& desc)
      : desc_(desc),
        pass_blocks_(std::clamp<std::size_t>((std::size_t{1} << 16) / desc.channels, 1, 1024)),
        program_(gpu, training_source(desc)) {}

  std::size_t scratch_size() const override {
    return desc_.channels * (sizeof(ref::Coefficients) + (1 + pass_blocks_) * sizeof(Moments));
  }

  void train(const NormCall& call, const TrainingStep& step) const override {
    const cuda::ContextScope scope(program_.gpu());
    check_buffers(call);
    const auto* given = reinterpret_cast<const gpu::Moments*>(checked(step.moments, "moments"));
    const gpu::TrainArgs args{given != nullptr ? given : totals(call),
                              checked(step.weight, "weight"),
                              checked(step.bias, "bias"),
                              checked(step.running_mean, "running_mean"),
                              checked(step.running_variance, "running_variance"),
                              checked(step.mean, "mean"),
                              checked(step.inverse_deviation, "inverse_deviation"),
                              step.momentum,
                              desc_.options.eps,
                              reinterpret_cast<float*>(call.scratch)};
    if (given == nullptr) measure(call, nullptr);
    program_.launch(kFinishStep, channel_blocks(1), call.stream, args);
    launch_normalize(program_, call, args.coefficients, desc_.options.activation);
  }

  void accumulate(const NormCall& call, std::span<Moments> moments) const override {
    const cuda::ContextScope scope(program_.gpu());
    check_buffers(call);
    measure(call, reinterpret_cast<gpu::Moments*>(checked(moments, "moments")));
  }

 private:
  void check_buffers(const NormCall& call) const {
    require_tensors_on(program_.gpu(), call);
    cuda::require_on_gpu(program_.gpu(), call.scratch, scratch_size(), 1, "the scratch memory");
  }

  /// Null for an empty span.
  template <class T>
  T* checked(std::span<T> values, const char* what) const {
    cuda::require_on_gpu(program_.gpu(), values, what);
    return values.empty() ? nullptr : values.data();
  }

  gpu::Moments* totals(const NormCall& call) const {
    return reinterpret_cast<gpu::Moments*>(call.scratch +
                                           desc_.channels * sizeof(ref::Coefficients));
  }

  /// The blocks of threads that give each channel this many threads.
  std::size_t channel_blocks(std::size_t threads) const {
    return ceil_div(desc_.channels * threads, gpu::kNormThreads);
  }

  void measure(const NormCall& call, gpu::Moments* accumulated) const {
    const bool has_planes = call.in.inner != 1;
    const std::size_t blocks = ceil_div(call.in.values_per_channel(),
                                        ref::kValuesPerLane * (has_planes ? ref::kSumLanes : 1));
    for (std::size_t first = 0; first < blocks; first += pass_blocks_) {
      const std::size_t count = std::min(pass_blocks_, blocks - first);
      const gpu::MeasureArgs args{tensor_of(call),
                                  first,
                                  static_cast<gpu::U32>(count),
                                  totals(call) + desc_.channels,
                                  totals(call),
                                  first + count == blocks ? accumulated : nullptr};
      program_.launch(has_planes ? kMeasurePlanes : kMeasureColumns,
                      has_planes ? count * desc_.channels : channel_blocks(count), call.stream,
                      args);
      program_.launch(kMergeBlocks, channel_blocks(1), call.stream, args);
    }
  }

  NormDesc desc_;
  std::size_t pass_blocks_;
  cuda::Program program_;
};

}  // namespace

std::unique_ptr<const NormInferenceEngine> make_engine(CudaBackend backend, const NormDesc& desc,
                                                       std::span<const ref::NormChannel> channels) {
  return std::make_unique<CudaNormInference>(cuda::Gpu::at(backend.gpu), desc, channels);
}

std::unique_ptr<const NormTrainingEngine> make_engine(CudaBackend backend, const NormDesc& desc) {
  return std::make_unique<CudaNormTraining>(cuda::Gpu::at(backend.gpu), desc);
}

}  // namespace quantjit
