// Batch normalization that stays accurate far from zero. See docs/batch_norm.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include <quantjit/device.h>
#include <quantjit/executor.h>
#include <quantjit/export.h>
#include <quantjit/isa.h>
#include <quantjit/status.h>
#include <quantjit/types.h>

namespace quantjit {

/// Welford's accumulator for one channel. Merge them to combine batches, threads or hosts; the
/// same merges in the same order give the same bits on every CPU.
struct QUANTJIT_API Moments {
  std::uint64_t count = 0;
  double mean = 0;
  double squared_deviations = 0;  ///< The sum of (value - mean)^2.

  void merge(const Moments& other);
  /// The biased variance, which divides by `count`.
  double variance() const { return squared_deviations / static_cast<double>(count); }
};

enum class ChannelLayout {
  channels_first,  ///< [batch, channels, spatial...], such as NCHW.
  channels_last,   ///< [batch, spatial..., channels], such as NHWC.
};

struct BatchNormOptions {
  ChannelLayout layout = ChannelLayout::channels_first;
  FloatType type = FloatType::float32;  ///< Of the input and the output.
  double eps = 1e-5;
  Activation activation = {};
  std::optional<Isa> isa = {};
  Device device = {};
};

struct BatchShape {
  std::size_t batch = 0;
  std::size_t spatial = 1;  ///< The product of the spatial dimensions; 1 for [batch, channels].
};

/// One value per channel. `weight` and `bias` may be empty.
struct BatchNormParameters {
  std::span<const float> mean;
  std::span<const float> variance;
  std::span<const float> weight = {};
  std::span<const float> bias = {};
};

struct BatchNormRunOptions {
  Executor* executor = nullptr;
  /// For training: `scratch_size()` bytes of any alignment. Without them the call allocates on the
  /// CPU, and fails on a GPU.
  std::span<std::byte> scratch = {};
  CudaStream stream = nullptr;
};

/// A plan for inference with stored statistics. It is immutable and cheap to copy; threads may
/// share it.
class QUANTJIT_API BatchNorm {
 public:
  /// Keeps no reference to the parameters.
  static Result<BatchNorm> create(const BatchNormParameters& parameters,
                                  const BatchNormOptions& options = {});

  /// `out` may be `in` itself.
  Status run(ConstFloatSpan in, BatchShape shape, FloatSpan out,
             const BatchNormRunOptions& options = {}) const;

  std::size_t channels() const;
  const BatchNormOptions& options() const;
  Isa isa() const;
  std::string_view isa_reason() const;

  // Declaring the copy operations disables moves, which would leave an empty plan behind.
  BatchNorm(const BatchNorm&) = default;
  BatchNorm& operator=(const BatchNorm&) = default;

 private:
  friend struct PlanAccess;
  struct Impl;
  explicit BatchNorm(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

/// What one training step reads and writes. Each span is empty or has one element per channel,
/// on the plan's device.
struct TrainingStep {
  std::span<const float> weight = {};
  std::span<const float> bias = {};
  /// Each becomes `(1 - momentum) * running + momentum * batch`, with the unbiased variance.
  std::span<float> running_mean = {};
  std::span<float> running_variance = {};
  double momentum = 0.1;
  /// These receive the batch's statistics.
  std::span<double> mean = {};
  std::span<double> inverse_deviation = {};
  /// Statistics to use in place of the input's own, such as those merged from several hosts.
  std::span<const Moments> moments = {};
};

/// A plan for the forward pass of training. It holds no statistics, so threads may share it.
class QUANTJIT_API BatchNormTraining {
 public:
  static Result<BatchNormTraining> create(std::size_t channels,
                                          const BatchNormOptions& options = {});

  /// `out` may be `in` itself. After an error, nothing in `step` has changed. A NaN in the data
  /// turns its own channel into NaN, running statistics included. A running variance beyond fp32's
  /// range becomes infinity, which inference accepts.
  Status run(ConstFloatSpan in, BatchShape shape, FloatSpan out, const TrainingStep& step = {},
             const BatchNormRunOptions& options = {}) const;

  /// Merges each channel's statistics into `moments`.
  Status accumulate(ConstFloatSpan in, BatchShape shape, std::span<Moments> moments,
                    const BatchNormRunOptions& options = {}) const;

  std::size_t scratch_size() const;
  std::size_t channels() const;
  const BatchNormOptions& options() const;
  Isa isa() const;
  std::string_view isa_reason() const;

  BatchNormTraining(const BatchNormTraining&) = default;
  BatchNormTraining& operator=(const BatchNormTraining&) = default;

 private:
  struct Impl;
  explicit BatchNormTraining(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

/// Folds an inference batch norm into the layer before it, in place. `weights` has one block per
/// channel, as a linear layer's [outputs, inputs] and a convolution's OIHW both do. `bias` has one
/// value per channel: zeros if the layer had none. After an error neither has changed.
QUANTJIT_API Status fold_batch_norm(const BatchNormParameters& parameters, double eps,
                                    std::span<float> weights, std::span<float> bias);

}  // namespace quantjit
