#pragma once

#include <quantjit/model_file.h>

#include "runtime.h"

namespace quantjit::onnx {

/// Opens the model file that lies beside the node's graph, and checks that they belong together.
ModelFile model_beside(const Node& node);

}  // namespace quantjit::onnx
