#include "session_file.h"

#include <sys/stat.h>

#include <fstream>
#include <sstream>

namespace quantjit::onnx {
namespace {

/// Some graphs hold only this many bytes of the file, and so need its path: those of release 0.2,
/// and those with keyed tables, whose file changes its size when it is patched.
constexpr std::size_t kBytesOfAStub = 128;

/// Empty unless the address lies in a mapped file.
std::string path_mapped_at(const void* data) {
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    char* rest = nullptr;
    const std::uintptr_t begin = std::strtoull(line.c_str(), &rest, 16);
    if (address < begin || address >= std::strtoull(rest + 1, nullptr, 16)) continue;
    constexpr std::string_view kReplaced = " (deleted)";
    if (line.ends_with(kReplaced)) line.resize(line.size() - kReplaced.size());
    return line.substr(std::min(line.find('/'), line.size()));
  }
  return "";
}

/// It changes whenever the file is written or replaced.
std::string version_of(const std::string& path) {
  struct stat file {};
  if (stat(path.c_str(), &file) != 0) return "";
  std::ostringstream text;
  text << file.st_dev << ' ' << file.st_ino << ' ' << file.st_size << ' ' << file.st_ctim.tv_sec
       << ' ' << file.st_ctim.tv_nsec;
  return text.str();
}

std::string unique_version() {
  static std::atomic<std::uint64_t> count = 0;
  return "bytes " + std::to_string(++count);
}

bool belongs_to(const Node& node, const Result<ModelFile>& file) {
  return file.ok() && file->metadata("quantjit.export") == node.text("export");
}

// Reading the file by its path is better than reading ONNX Runtime's mapping of it: the tables can
// be mapped or shared between sessions, and a file that is overwritten meanwhile is only an error.
SessionFile open_file(const Node& node, const Tensor& contents, const std::string& path) {
  const std::string version = version_of(path);
  const Result<ModelFile> on_disk = ModelFile::open(path);
  if (belongs_to(node, on_disk))
    return {*on_disk, version == version_of(path) ? version : unique_version(), path};
  const Result<ModelFile> given = ModelFile::from_bytes({contents.bytes()});
  if (belongs_to(node, given)) return {*given, unique_version()};
  if (contents.count() == kBytesOfAStub) must(on_disk.status());
  throw std::runtime_error((path.empty() ? node.text("file") : path) +
                           " was not exported together with this graph");
}

}  // namespace

// ONNX Runtime makes all kernels of a session on one thread, so a thread remembers one file.
std::shared_ptr<const SessionFile> session_file(const Node& node) {
  thread_local struct {
    const void* contents = nullptr;
    std::string path;
    std::string version;
    std::weak_ptr<const SessionFile> file;
  } last;
  const std::optional<Tensor> contents = node.constant_input(0);
  if (!contents) throw std::invalid_argument("the first input must be the constant model file");
  std::shared_ptr<const SessionFile> file = last.file.lock();
  if (file && last.contents == contents->data && last.version == version_of(last.path) &&
      belongs_to(node, file->file)) {
    return file;
  }
  std::string path = path_mapped_at(contents->data);
  if (path.empty() && contents->count() == kBytesOfAStub) path = node.text("file");
  const std::string version = version_of(path);
  file = std::make_shared<const SessionFile>(open_file(node, *contents, path));
  last = {contents->data, path, version, file};
  return file;
}

}  // namespace quantjit::onnx
