// The interface between the plans for lookups and their back ends.
#pragma once

#include <memory>
#include <span>

#include "base/backend.h"
#include "embedding/bag_desc.h"
#include "embedding/bags.h"

namespace quantjit {

/// One call whose buffers have been checked. The values of its indices and offsets have not.
/// It refers to its parts because a wide copy of fields just written stalls until they are stored.
struct LookupCall {
  const Lookups& lookups;
  const Bags& bags;
  std::size_t batch;  ///< Bags per table.
  const FloatSpan& out;
  std::size_t out_stride;
  std::size_t out_extent;           ///< The elements from the first result to the last.
  const LookupRunOptions& options;  ///< The engine adds to its `skipped_per_table`.
};

/// Runs lookups in one table, or in several whose outputs lie side by side.
class LookupEngine {
 public:
  virtual ~LookupEngine() = default;

  /// Returns the number of bad indices skipped, or kLookupFailed. A GPU's engine cannot know
  /// yet, and returns 0.
  virtual std::uint64_t run(const LookupCall& call) const = 0;
  /// An engine for the tables of all `parts`, in order. This engine is the first of them.
  virtual std::unique_ptr<const LookupEngine> join(
      std::span<const LookupEngine* const> parts) const = 0;
};

std::unique_ptr<const LookupEngine> make_engine(ReferenceBackend backend, const BagDesc& desc);
std::unique_ptr<const LookupEngine> make_engine(JitBackend backend, const BagDesc& desc);
std::unique_ptr<const LookupEngine> make_engine(CudaBackend backend, const BagDesc& desc);

}  // namespace quantjit
