// A linear layer that quantizes its inputs on the fly. See docs/linear.md.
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

/// With float weights nothing is quantized, and the sums are kept in fp32.
enum class WeightType { int8, int4, float16, bfloat16, float32 };

enum class WeightScales { per_channel, per_tensor };
enum class WeightRange { symmetric, with_zero_points };

/// How much accuracy the quantizers give up for speed on CPUs without a byte dot product. The
/// product of the codes is exact in each mode, so each gives the same bits on every CPU.
enum class Int8Mode {
  accurate,  ///< Inputs and weights use all their 8 bits.
  balanced,  ///< 8-bit inputs, and weights with headroom for short sums in 16 bits.
  fast,      ///< 7-bit inputs, and weights with headroom for sums twice as long.
};

/// The weights are [outputs, inputs], row-major. Each size is 1 to 2^24.
struct LinearShape {
  std::size_t inputs = 0;
  std::size_t outputs = 0;
};

struct LinearOptions {
  WeightType weight_type = WeightType::int8;
  /// How many weights of an output share a scale: 32, 64, 128 or 256, or 0 for all of them.
  std::size_t weight_group = 0;
  /// How many values of an input row share a scale, with the same choices.
  std::size_t activation_group = 0;
  /// These two say how `create` quantizes. `from_quantized` infers them from its arrays instead.
  WeightScales weight_scales = WeightScales::per_channel;
  WeightRange weight_range = WeightRange::symmetric;
  Activation activation = {};
  /// The `OutputFormat::scale_log2` of the layer before, which this layer undoes.
  int input_scale_log2 = 0;
  OutputFormat output = {};
  std::optional<Isa> isa = {};
  /// `from_quantized` keeps its codes as they are, so there the mode affects only the inputs.
  /// Float weights take only `accurate`.
  Int8Mode int8_mode = Int8Mode::accurate;
  Device device = {};
};

/// Each weight is `scale * (code - zero_point)`. From PyTorch, pass `int_repr()` and the scales and
/// zero points. If the codes are unsigned, subtract 128 (8 at 4 bits) from them and the zero
/// points.
struct QuantizedWeights {
  /// [outputs, inputs], one per byte. For int4 they are -8 to 7, and so are the zero points.
  std::span<const std::int8_t> codes;
  /// [outputs, groups], or a single one for the whole tensor.
  std::span<const float> scales;
  /// The same shape as `scales`, or empty for none.
  std::span<const std::int32_t> zero_points = {};
};

/// Turns each result y, after the activation, into `x0 * y + x`, as in a cross layer of DCN. Both
/// are contiguous fp32 [rows, outputs] matrices, and the output must be fp32 too.
struct CrossTerms {
  std::span<const float> x0;
  std::span<const float> x;
};

struct LinearRunOptions {
  std::size_t in_stride = 0;  ///< In elements; 0 puts the rows back to back.
  std::size_t out_stride = 0;
  Executor* executor = nullptr;
  /// `scratch_size(rows)` bytes of any alignment. Without them, `run` allocates on the CPU, and
  /// fails on a GPU.
  std::span<std::byte> scratch = {};
  std::optional<CrossTerms> cross = {};
  CudaStream stream = nullptr;
};

/// A plan for `activation(x * W^T + bias)`. It is immutable and cheap to copy; threads may share
/// it.
class QUANTJIT_API Linear {
 public:
  /// Quantizes and packs the weights; it keeps no reference to them. `bias` may be empty.
  static Result<Linear> create(const LinearShape& shape, ConstFloatSpan weights,
                               std::span<const float> bias = {}, const LinearOptions& options = {});
  static Result<Linear> from_quantized(const LinearShape& shape, const QuantizedWeights& weights,
                                       std::span<const float> bias = {},
                                       const LinearOptions& options = {});

  /// `in` is fp32, fp16 or bf16. A row's result does not depend on the other rows.
  Status run(ConstFloatSpan in, std::size_t rows, FloatSpan out,
             const LinearRunOptions& options = {}) const;

  /// The scratch bytes that `run` needs for this many rows. It stops growing at a few hundred rows,
  /// or on a GPU at 64 MB.
  std::size_t scratch_size(std::size_t rows) const;
  /// The memory that the weights, their scales and the bias take.
  std::size_t packed_size() const;
  const LinearShape& shape() const;
  const LinearOptions& options() const;
  Isa isa() const;
  std::string_view isa_reason() const;

  // Declaring the copy operations disables moves, which would leave an empty plan behind.
  Linear(const Linear&) = default;
  Linear& operator=(const Linear&) = default;

 private:
  friend struct PlanAccess;
  struct Impl;
  explicit Linear(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

}  // namespace quantjit
