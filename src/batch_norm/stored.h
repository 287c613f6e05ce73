#pragma once

#include <quantjit/batch_norm.h>

namespace quantjit {

/// What a plan was made from, for saving it. No span is empty, and all live as long as the plan.
BatchNormParameters stored_parameters(const BatchNorm& layer);
/// The same layer on another device.
BatchNorm on_device(const BatchNorm& layer, Device device);

}  // namespace quantjit
