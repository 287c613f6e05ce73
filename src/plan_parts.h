// What a plan was made from, in a form that is the same on every CPU.
#pragma once

#include <variant>
#include <vector>

#include <quantjit/batch_norm.h>
#include <quantjit/conv2d.h>
#include <quantjit/linear.h>

#include "ref/linear.h"

namespace quantjit {

struct FloatWeights {
  std::vector<float> weights;
  std::vector<float> bias;
};

struct LinearWeights {
  std::variant<ref::QuantizedMatrix, std::vector<float>> weights;
  std::vector<float> bias;
};

/// Each function lives beside its plan.
struct PlanParts {
  static LinearWeights of(const Linear& layer);
  static FloatWeights of(const Conv2d& layer);
  static FloatWeights of(const LocalConv2d& layer) { return of(layer.plan_); }
  /// The mean, variance, weight and bias, one after another.
  static std::vector<float> of(const BatchNorm& layer);
};

}  // namespace quantjit
