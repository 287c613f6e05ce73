// Several linear layers in one call. See docs/linear.md.
#pragma once

#include <quantjit/linear.h>

namespace quantjit {

struct LinearChainOptions {
  /// If this is not 0, the chain is a cross network of DCN. After each group of this many layers,
  /// the result y becomes `x0 * y + x`, where x0 is the chain's input and x the group's.
  std::size_t cross_every = 0;
};

/// A plan that gives the bits of calling its layers in turn. It takes a block of rows through all
/// of them before the next block, so the results in between stay in the cache. It is immutable and
/// cheap to copy; threads may share it.
class QUANTJIT_API LinearChain {
 public:
  /// Shares the layers' weights. Each layer must take what the one before gives, on the same
  /// device.
  static Result<LinearChain> create(std::span<const Linear> layers,
                                    const LinearChainOptions& options = {});

  /// As `Linear::run`, but without `options.cross`. A cross network needs fp32 rows back to back.
  Status run(ConstFloatSpan in, std::size_t rows, FloatSpan out,
             const LinearRunOptions& options = {}) const;

  /// The scratch bytes that `run` needs for this many rows. It stops growing as a layer's does.
  std::size_t scratch_size(std::size_t rows) const;
  /// The first layer's inputs and the last layer's outputs.
  const LinearShape& shape() const;
  std::span<const Linear> layers() const;
  const LinearChainOptions& options() const;

  // Declaring the copy operations disables moves, which would leave an empty plan behind.
  LinearChain(const LinearChain&) = default;
  LinearChain& operator=(const LinearChain&) = default;

 private:
  struct Impl;
  explicit LinearChain(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

}  // namespace quantjit
