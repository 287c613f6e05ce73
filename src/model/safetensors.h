// Reads and writes the safetensors container:
//
//     0             8                      8 + N
//     +-------------+----------------------+----------+----------+-----+
//     | N, a uint64 | header: JSON, padded | tensor a | tensor b | ... |
//     +-------------+----------------------+----------+----------+-----+
//                                          |<---------- data --------->|
//
// The header maps each tensor's name to its "dtype", "shape" and "data_offsets". The offsets are
// its first byte and its end, counted from the start of the data, which has no gaps or overlaps.
// The optional key "__metadata__" maps strings to strings. All numbers are little-endian.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <quantjit/types.h>

#include "model/files.h"
#include "model/metadata.h"

namespace quantjit::model {

/// Enough for some 100,000 tensors. It bounds the time and memory that a hostile file can take.
constexpr std::size_t kMaxHeaderBytes = std::size_t{16} << 20;

using Shape = std::vector<std::size_t>;

struct Tensor {
  /// Empty unless it is fp32, fp16 or bf16.
  std::optional<FloatType> float_type() const;
  /// Copies the bytes to `out`, without touching a file's mapping.
  void read(void* out) const;
  /// The tensor in memory of this process's own, which asks for huge pages.
  Tensor copy() const;

  std::string dtype;
  Shape shape;
  Bytes bytes;                                 ///< They may be unaligned.
  std::shared_ptr<const void> owner;           ///< Keeps `bytes` alive.
  std::shared_ptr<const InputFile> file = {};  ///< Set if `bytes` lie in its mapping.
};

/// The tensors of one file, or of all the shards that an index names, without any padding tensors.
struct Checkpoint {
  std::map<std::string, Tensor, std::less<>> tensors;
  std::vector<Metadata> metadata;  ///< One for each file.
  std::vector<std::string> paths;
};

const char* dtype_of(FloatType type);
/// The size of one element, or zero for a type that is unknown here. A tensor of such a type can
/// still be listed and copied.
std::size_t bits_of(std::string_view dtype);
/// Whether other readers know this type. They refuse a whole file for one that they do not.
bool is_standard_dtype(std::string_view dtype);

/// `path` is a file, an index of shards, or a folder.
Checkpoint read_checkpoint(const std::string& path);
/// The same for the contents of one file, which messages call `label`.
Checkpoint read_checkpoint(Bytes bytes, std::shared_ptr<const void> owner,
                           const std::string& label);

/// A tensor to be written. Its bytes are produced only when the writer reaches it, so a model need
/// not fit in memory.
struct PendingTensor {
  std::string dtype;
  Shape shape;
  std::size_t size;  ///< In bytes.
  std::function<void(AtomicFile&)> write;
};
using PendingTensors = std::map<std::string, PendingTensor>;

PendingTensor pending_copy(const Tensor& tensor);

/// Adds padding tensors if the metadata's format version has them; see layout.h. Returns where in
/// the file each tensor starts.
std::map<std::string, std::size_t> write_safetensors(AtomicFile& file,
                                                     const PendingTensors& tensors,
                                                     const Metadata& metadata);
/// The same, for a file that then replaces `path`.
void write_safetensors(const std::string& path, const PendingTensors& tensors,
                       const Metadata& metadata);

}  // namespace quantjit::model
