#include "model/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <system_error>

#include "base/error.h"

namespace quantjit::model {
namespace {

void check_call(bool succeeded, const char* action, const std::string& path) {
  if (succeeded) return;
  const int error = errno;
  fail(error == ENOMEM ? StatusCode::out_of_memory : StatusCode::io_error, "cannot ", action, " ",
       path, ": ", std::generic_category().message(error));
}

struct Descriptor {
  ~Descriptor() {
    if (number >= 0) close(number);
  }
  int number;
};

std::string folder_of(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, slash + 1);
}

std::string unused_name(const std::string& folder) {
  static constinit std::atomic<unsigned> counter = 0;
  return concat(folder, "/.quantjit-", getpid(), "-", counter++, "-",
                std::chrono::system_clock::now().time_since_epoch().count());
}

}  // namespace

MappedFile::MappedFile(const std::string& path, const std::string& label) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const Descriptor file{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  struct stat status {};
  check_call(file.number >= 0 && fstat(file.number, &status) == 0, "open", label);
  if (!S_ISREG(status.st_mode)) fail(StatusCode::io_error, label, " is not a regular file");
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return;
  void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.number, 0);
  check_call(address != MAP_FAILED, "map", label);
  owner.reset(address, [size](void* start) { munmap(start, size); });
  bytes = {static_cast<const std::uint8_t*>(address), size};
}

AtomicFile::AtomicFile(std::string path)
    : path_(std::move(path)), folder_(folder_of(path_)), temporary_(unused_name(folder_)) {
  struct stat old {};
  const bool exists = stat(path_.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode))
    fail(StatusCode::io_error, path_, " exists and is not a regular file");
  // A file without a name vanishes if the process is killed. Naming it later needs /proc.
  if (access("/proc/self/fd", X_OK) == 0)
    descriptor_ = open(folder_.c_str(), O_WRONLY | O_CLOEXEC | O_TMPFILE, 0666);
  if (descriptor_ < 0) {
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL, 0666);
    check_call(descriptor_ >= 0, "create", path_);
    has_temporary_name_ = true;
  }
  if (exists) fchmod(descriptor_, old.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (has_temporary_name_) unlink(temporary_.c_str());
}

void AtomicFile::write(Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    check_call(written > 0, "write", path_);
    bytes = bytes.subspan(static_cast<std::size_t>(written));
  }
}

void AtomicFile::commit() {
  check_call(fsync(descriptor_) == 0, "write", path_);
  if (!has_temporary_name_) {
    const std::string unnamed = concat("/proc/self/fd/", descriptor_);
    check_call(
        linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) == 0,
        "create", path_);
    has_temporary_name_ = true;
  }
  check_call(rename(temporary_.c_str(), path_.c_str()) == 0, "replace", path_);
  has_temporary_name_ = false;
  // The rename survives a power failure only once the folder is synced too.
  const Descriptor folder{open(folder_.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECTORY)};
  if (folder.number >= 0) fsync(folder.number);
}

}  // namespace quantjit::model
