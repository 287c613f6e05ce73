// The dot products of all pairs of a sample's features, as in DLRM. See docs/interaction.md.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include <quantjit/device.h>
#include <quantjit/executor.h>
#include <quantjit/export.h>
#include <quantjit/isa.h>
#include <quantjit/status.h>

namespace quantjit {

struct DotInteractionShape {
  std::size_t features = 0;  ///< 2 to 1024.
  std::size_t dim = 0;       ///< The values in each feature, 1 to 2^16.
};

/// Whether a row of the output starts with the first feature itself, as DLRM's top layers want it.
enum class FirstFeature { omit, prepend };

struct DotInteractionOptions {
  FirstFeature first_feature = FirstFeature::omit;
  std::optional<Isa> isa = {};
  Device device = {};
};

struct DotInteractionRunOptions {
  std::size_t in_stride = 0;  ///< In elements; 0 puts the rows back to back.
  std::size_t out_stride = 0;
  Executor* executor = nullptr;
  /// If not empty, this [batch, dim] matrix is the first feature, and the input has only the
  /// others.
  std::span<const float> first = {};
  CudaStream stream = nullptr;
};

/// A plan. It is immutable and cheap to copy; threads may share it.
class QUANTJIT_API DotInteraction {
 public:
  static Result<DotInteraction> create(const DotInteractionShape& shape,
                                       const DotInteractionOptions& options = {});

  /// `in` is [batch, features * dim], and `out` is [batch, outputs()]. The pairs are in the order
  /// (0, 1), (0, 2), ..., (1, 2), .... Takes no lock and allocates nothing.
  Status run(std::span<const float> in, std::size_t batch, std::span<float> out,
             const DotInteractionRunOptions& options = {}) const;

  /// The number of pairs, and `dim` more if the first feature is prepended.
  std::size_t outputs() const;
  const DotInteractionShape& shape() const;
  const DotInteractionOptions& options() const;
  Isa isa() const;
  std::string_view isa_reason() const;

  // Declaring the copy operations disables moves, which would leave an empty plan behind.
  DotInteraction(const DotInteraction&) = default;
  DotInteraction& operator=(const DotInteraction&) = default;

 private:
  struct Impl;
  explicit DotInteraction(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

}  // namespace quantjit
