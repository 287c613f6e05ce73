// The safetensors container: an 8-byte length, a JSON header, and the tensors' bytes back to back.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <quantjit/types.h>

#include "model/files.h"

namespace quantjit::model {

/// Enough for some 100,000 tensors. It bounds the time and memory that a hostile file can take.
constexpr std::size_t kMaxHeaderBytes = std::size_t{16} << 20;

using Metadata = std::map<std::string, std::string, std::less<>>;
using Shape = std::vector<std::size_t>;

struct Tensor {
  /// Empty unless it is fp32, fp16 or bf16.
  std::optional<FloatType> float_type() const;

  std::string dtype;
  Shape shape;
  Bytes bytes;  ///< They may be unaligned.
  std::shared_ptr<const void> owner;
};

struct Checkpoint {
  std::map<std::string, Tensor, std::less<>> tensors;
  std::vector<Metadata> metadata;  ///< One for each file.
  std::vector<std::string> paths;
};

const char* dtype_of(FloatType type);

/// `path` is a file, an index of shards, or a folder.
Checkpoint read_checkpoint(const std::string& path);

/// A tensor whose bytes are made only when their turn comes.
struct PendingTensor {
  std::string dtype;
  Shape shape;
  std::size_t size;
  std::function<void(AtomicFile&)> write;
};
using PendingTensors = std::map<std::string, PendingTensor>;

PendingTensor pending_copy(const Tensor& tensor);

void write_safetensors(const std::string& path, const PendingTensors& tensors,
                       const Metadata& metadata);

}  // namespace quantjit::model
