#pragma once

#include "jit/kernel_cache.h"
#include "linear/engine.h"

namespace quantjit {

/// Turns each result y of a cross layer into `x0 * y + x`, as ref::cross_row does.
///
/// An engine runs it after each block of rows, while the results are in the cache. It takes whole
/// rows, because a tile would read the terms one cache line at a time from many rows.
class CrossStage {
 public:
  CrossStage(Isa isa, std::size_t outputs);

  /// Does nothing for a call without cross terms.
  void run(const LinearCall& call, Executor* executor = nullptr) const;

 private:
  std::size_t outputs_;
  jit::KernelPtr kernel_;  ///< Null for the reference.
};

}  // namespace quantjit
