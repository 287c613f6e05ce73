// ONNX Runtime does not tell an operator where its graph came from. So a node's first input is a
// constant that the graph keeps as external data: the first bytes of the model file. ONNX Runtime
// finds that file by its own rules, and maps it. The mapping then gives away the path.
#include "model_beside.h"

#include <fstream>

namespace quantjit::onnx {
namespace {

/// Empty unless the address lies in a mapped file.
std::string path_mapped_at(const void* data) {
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    char* rest = nullptr;
    const std::uintptr_t begin = std::strtoull(line.c_str(), &rest, 16);
    if (address < begin || address >= std::strtoull(rest + 1, nullptr, 16)) continue;
    const std::size_t slash = line.find('/');
    return slash == std::string::npos ? "" : line.substr(slash);
  }
  return "";
}

}  // namespace

std::string model_beside(const Node& node) {
  const std::optional<Tensor> anchor = node.constant_input(0);
  const std::string path = anchor ? path_mapped_at(anchor->data) : "";
  // A tool that rewrites the graph may have copied the constant into it.
  return path.empty() ? node.text("file") : path;
}

}  // namespace quantjit::onnx
