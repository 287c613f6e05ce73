// Convolution of fp32 NHWC images, with shared or local filters. See docs/conv2d.md.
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
#include <quantjit/types.h>

namespace quantjit {

/// As in PyTorch, {2} means 2 x 2.
struct Size2d {
  std::size_t height = 1;
  std::size_t width = height;
};

/// Zeros around the image. As in PyTorch, {1} pads all sides, and {1, 2} the height and the width.
struct Padding2d {
  std::size_t top = 0;
  std::size_t left = top;
  std::size_t bottom = top;
  std::size_t right = left;
};

/// The numbers of channels are totals over all groups.
struct Conv2dShape {
  std::size_t in_channels = 0;
  std::size_t out_channels = 0;
  Size2d kernel = {};
};

struct Conv2dOptions {
  Size2d stride = {};
  Padding2d padding = {};
  Size2d dilation = {};
  std::size_t groups = 1;
  Activation activation = {};
  std::optional<Isa> isa = {};
  Device device = {};
};

struct Conv2dRunOptions {
  Executor* executor = nullptr;
  CudaStream stream = nullptr;
};

/// A plan for images of any size. It is immutable and cheap to copy; threads may share it.
class QUANTJIT_API Conv2d {
 public:
  /// `weights` is OIHW, as in PyTorch: [out_channels, in_channels / groups, height, width]. They
  /// are packed, and no reference to them is kept. `bias` may be empty.
  static Result<Conv2d> create(const Conv2dShape& shape, std::span<const float> weights,
                               std::span<const float> bias = {}, const Conv2dOptions& options = {});

  Result<Size2d> output_size(Size2d image) const;

  /// `in` is [batch, height, width, in_channels], and `out` likewise. Needs no scratch memory.
  Status run(std::span<const float> in, std::size_t batch, Size2d image, std::span<float> out,
             const Conv2dRunOptions& options = {}) const;

  const Conv2dShape& shape() const;
  const Conv2dOptions& options() const;
  Isa isa() const;
  std::string_view isa_reason() const;

  // Declaring the copy operations disables moves, which would leave an empty plan behind.
  Conv2d(const Conv2d&) = default;
  Conv2d& operator=(const Conv2d&) = default;

 private:
  friend struct PlanAccess;
  friend class LocalConv2d;
  struct Impl;
  explicit Conv2d(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

/// A locally connected layer: each output position has filters of its own, so the image's size is
/// part of the plan.
class QUANTJIT_API LocalConv2d {
 public:
  /// `weights` is [output height, output width] blocks of OIHW. `bias` is empty, [out_channels], or
  /// [output height, output width, out_channels].
  static Result<LocalConv2d> create(const Conv2dShape& shape, Size2d image,
                                    std::span<const float> weights,
                                    std::span<const float> bias = {},
                                    const Conv2dOptions& options = {});

  Status run(std::span<const float> in, std::size_t batch, std::span<float> out,
             const Conv2dRunOptions& options = {}) const {
    return plan_.run(in, batch, image_, out, options);
  }

  Size2d image_size() const { return image_; }
  Size2d output_size() const { return *plan_.output_size(image_); }
  const Conv2dShape& shape() const { return plan_.shape(); }
  const Conv2dOptions& options() const { return plan_.options(); }
  Isa isa() const { return plan_.isa(); }
  std::string_view isa_reason() const { return plan_.isa_reason(); }

 private:
  friend struct PlanAccess;
  LocalConv2d(const Conv2d& plan, Size2d image) : plan_(plan), image_(image) {}

  Conv2d plan_;
  Size2d image_;
};

}  // namespace quantjit
