// Reading a file, and replacing one in a single step.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace quantjit::model {

using Bytes = std::span<const std::uint8_t>;

/// `path` itself, or if it is a folder, the first of `names` that it holds.
std::string file_in_folder(const std::string& path, std::span<const char* const> names);

/// A file that is open for reading, or bytes in memory that stand for one.
///
/// It is mapped, and the mapping's addresses identify its parts. But touching the mapping kills the
/// process if someone has truncated the file, as `cp` does to its target. So only those who ask
/// for the mapping touch it, and all others `read`.
class InputFile {
 public:
  /// Messages call the file `label`.
  InputFile(const std::string& path, std::string label);
  InputFile(Bytes bytes, std::shared_ptr<const void> owner, std::string label);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  Bytes mapping() const { return mapping_; }
  /// The file stays mapped while a copy of this lives.
  const std::shared_ptr<const void>& owner() const { return owner_; }
  bool is_on_disk() const { return descriptor_ >= 0; }

  /// Copies a part of `mapping()` to `out`. Fails if the file has changed since it was opened.
  void read(Bytes part, void* out) const;
  std::string text(Bytes part) const;

 private:
  void map();

  std::string label_;
  int descriptor_ = -1;
  struct stat opened_ {};
  Bytes mapping_;
  std::shared_ptr<const void> owner_;
};

/// A file that takes the place of `path` at `commit`, and otherwise leaves no trace. If `path` is
/// a symbolic link, it is the link's target that is replaced.
class AtomicFile {
 public:
  explicit AtomicFile(const std::string& path);
  ~AtomicFile() { discard(); }
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  /// Makes a full disk fail now, where the file system can tell. Exactly so much must be written.
  void reserve(std::size_t bytes);
  void write(Bytes bytes);
  /// Puts all that was written on the disk, under a temporary name, which it returns. To replace
  /// several files together, finish them all before the first `commit`.
  const std::string& finish();
  void commit();
  /// Closes the file, and removes it unless it has been committed.
  void discard();

 private:
  std::string path_;
  std::string folder_;
  std::string temporary_;
  bool has_temporary_name_ = false;  ///< Whether `temporary_` exists in the folder.
  int descriptor_ = -1;
};

/// Gathers short parts, so that they are written a megabyte at a time.
class PieceWriter {
 public:
  explicit PieceWriter(AtomicFile& file) : file_(file) {}

  void add(Bytes bytes) {
    piece_.insert(piece_.end(), bytes.begin(), bytes.end());
    if (piece_.size() >= std::size_t{1} << 20) flush();
  }
  /// Must follow the last `add`.
  void flush() {
    file_.write(piece_);
    piece_.clear();
  }

 private:
  AtomicFile& file_;
  std::vector<std::uint8_t> piece_;
};

/// Makes a bad path fail before the work, and leaves no trace.
inline void require_writable(const std::string& path) { const AtomicFile trial(path); }

}  // namespace quantjit::model
