// Finds the model file that belongs to a graph, and opens it once for each session.
//
// ONNX Runtime does not tell an operator where its graph came from. So a node's first input is a
// constant that holds the whole model file, as external data. ONNX Runtime finds and maps the file
// by its own rules, and a tool that rewrites the graph carries the bytes along.
#pragma once

#include <memory>
#include <string>

#include <quantjit/model_file.h>

#include "runtime.h"

namespace quantjit::onnx {

struct SessionFile {
  ModelFile file;
  /// Two files with the same version have the same contents, so they may share plans.
  std::string version;
  std::string path = {};  ///< Empty if the session has only the file's bytes.
};

/// Nodes of one session get the same object, as long as one of them holds it. Fails unless the file
/// was exported together with the node's graph.
std::shared_ptr<const SessionFile> session_file(const Node& node);

}  // namespace quantjit::onnx
