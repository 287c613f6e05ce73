// Reading a file by mapping it, and replacing one in a single step.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace quantjit::model {

using Bytes = std::span<const std::uint8_t>;

/// `path` itself, or if it is a folder, the first of `names` that it holds.
std::string file_in_folder(const std::string& path, std::span<const char* const> names);

struct MappedFile {
  /// Messages call the file `label`.
  MappedFile(const std::string& path, const std::string& label);

  Bytes bytes;
  std::shared_ptr<const void> owner;  ///< The file stays mapped while a copy of this lives.
};

/// A file that takes the place of `path` at `commit`, and otherwise leaves no trace. If `path` is
/// a symbolic link, it is the link's target that is replaced.
class AtomicFile {
 public:
  explicit AtomicFile(const std::string& path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  /// Makes a full disk fail now, where the file system can tell. Exactly so much must be written.
  void reserve(std::size_t bytes);
  void write(Bytes bytes);
  void commit();

 private:
  std::string path_;
  std::string folder_;
  std::string temporary_;
  bool has_temporary_name_ = false;  ///< Whether `temporary_` exists in the folder.
  int descriptor_ = -1;
};

/// Makes a bad path fail before the work, and leaves no trace.
inline void require_writable(const std::string& path) { const AtomicFile trial(path); }

}  // namespace quantjit::model
