#pragma once

#include <variant>
#include <vector>

#include <quantjit/linear.h>

#include "ref/linear.h"

namespace quantjit {

/// A layer's checked weights, in a form that is the same on every CPU. Float weights are held as
/// fp32, but are exact in the layer's weight type.
struct LinearWeights {
  std::variant<ref::QuantizedMatrix, std::vector<float>> weights;
  std::vector<float> bias;  ///< One per output.
};

/// What a plan was made from, for saving it.
LinearWeights stored_weights(const Linear& layer);
/// The bias alone, which needs no unpacking.
std::span<const float> stored_bias(const Linear& layer);
/// A second plan on the same packed weights.
Linear with_activation(const Linear& layer, Activation activation);

/// The same layer on another device.
Linear on_device(const Linear& layer, Device device);

/// The weights as floats, [outputs, inputs].
std::vector<float> weight_values(const LinearWeights& stored);

}  // namespace quantjit
