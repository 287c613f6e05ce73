#pragma once

#include <memory>

namespace quantjit {

/// Lets the library's own free functions reach a plan's private state, without adding members to
/// the public classes.
struct PlanAccess {
  template <class Plan>
  static const auto& impl(const Plan& plan) {
    if constexpr (requires { plan.plan_; }) {
      return impl(plan.plan_);
    } else {
      return *plan.impl_;
    }
  }

  /// A plan whose state is made from another's and from `changes`.
  template <class Plan, class... Changes>
  static Plan derive(const Plan& plan, const Changes&... changes) {
    return Plan(std::make_shared<const typename Plan::Impl>(*plan.impl_, changes...));
  }

  template <class Writer>
  static auto& contents(Writer& writer) {
    return writer.contents();
  }
};

}  // namespace quantjit
