#pragma once

#include <cstdint>
#include <memory>

#include "base/backend.h"
#include "embedding/kernel/lookup_spec.h"

namespace quantjit {

/// Pools runs of bags in one table, on the calling thread.
class LookupKernel {
 public:
  virtual ~LookupKernel() = default;

  virtual std::uint64_t run(const LookupArgs& args) const = 0;
};

using LookupKernelPtr = std::shared_ptr<const LookupKernel>;

LookupKernelPtr make_engine(ReferenceBackend, const LookupSpec& spec);
LookupKernelPtr make_engine(JitBackend backend, const LookupSpec& spec);

}  // namespace quantjit
