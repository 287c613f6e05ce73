#pragma once

#include <string>

#include "runtime.h"

namespace quantjit::onnx {

/// The path of the model file that lies beside the node's graph.
std::string model_beside(const Node& node);

}  // namespace quantjit::onnx
