#pragma once

#include <memory>
#include <vector>

#include "base/checks.h"
#include "embedding/engine.h"

namespace quantjit {

/// What a bag and a collection share: it checks a request, runs it, and explains a failure. The
/// tables agree in their offset format, weight format, output type and device.
class LookupPlan {
 public:
  /// The descriptions must outlive the plan.
  LookupPlan(std::vector<const BagDesc*> tables, std::unique_ptr<const LookupEngine> engine);

  const LookupEngine& engine() const { return *engine_; }
  /// The sum of the tables' dimensions.
  std::size_t dim() const { return dim_; }

  void run(const Lookups& lookups, const FloatSpan& out, const LookupRunOptions& options) const;

 private:
  void run_on_cpu(const LookupCall& call) const;
  LookupCall checked_call(const Lookups& lookups, const Bags& bags, const FloatSpan& out,
                          const LookupRunOptions& options) const;
  void check_counts(std::span<std::size_t> counts, ByteRange out, const Lookups& lookups) const;
  void check_inputs_against(ByteRange written, const Lookups& lookups) const;
  [[noreturn, gnu::cold]] void diagnose(const LookupCall& call) const;

  std::vector<const BagDesc*> tables_;
  std::unique_ptr<const LookupEngine> engine_;
  std::size_t dim_ = 0;
};

}  // namespace quantjit
