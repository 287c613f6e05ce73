// What a `Generate` function of the compatibility header returns, behind its std::function.
#pragma once

#include <memory>

#include <quantjit/compat/fbgemm.h>

#include "base/backend.h"

namespace quantjit::fbgemm::detail {

class Kernel {
 public:
  virtual ~Kernel() = default;

  /// Fails for a bad call.
  virtual void run(const Call& call) const = 0;
};

/// Both fail for bad parameters. The first is for an output of floats, and the second for bytes.
std::unique_ptr<const Kernel> make_pooling_kernel(const Config& config, Backend backend);
std::unique_ptr<const Kernel> make_copying_kernel(const Config& config);

/// Lets tests change QUANTJIT_ISA, which is otherwise read once.
void forget_isa();

}  // namespace quantjit::fbgemm::detail
