#include "model/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <filesystem>
#include <optional>
#include <system_error>

#include "base/error.h"

namespace quantjit::model {
namespace {

[[noreturn]] void fail_with(int error, const char* action, const std::string& path) {
  throw Failure{{error == ENOMEM ? StatusCode::out_of_memory : StatusCode::io_error,
                 concat("cannot ", action, " ", path, ": ", std::generic_category().message(error)),
                 error}};
}

void check_call(bool succeeded, const char* action, const std::string& path) {
  if (!succeeded) fail_with(errno, action, path);
}

/// Empty if nothing has this name. Any other obstacle is an error.
std::optional<struct stat> status_of(const std::string& path, const char* action) {
  struct stat status {};
  if (stat(path.c_str(), &status) == 0) return status;
  check_call(errno == ENOENT && !path.empty(), action, path);
  return std::nullopt;
}

/// The name at the end of a chain of symbolic links. Nothing need have that name yet.
std::string follow_links(const std::string& path) {
  constexpr int kMostLinks = 40;  // As in Linux.
  std::filesystem::path name = path;
  for (int links = 0; links <= kMostLinks; ++links) {
    std::error_code not_a_link;
    const std::filesystem::path target = std::filesystem::read_symlink(name, not_a_link);
    if (not_a_link) return name;
    name = name.parent_path() / target;
  }
  fail_with(ELOOP, "create", path);
}

/// Lets whoever could read the old file read the new one, as far as this process may grant that.
void copy_access(const std::string& old_path, const struct stat& old, int descriptor) {
  for (const uid_t owner : {old.st_uid, static_cast<uid_t>(-1)}) {
    if (fchown(descriptor, owner, old.st_gid) == 0) break;
  }
  fchmod(descriptor, old.st_mode & 0777);
  constexpr const char* kAccessList = "system.posix_acl_access";
  std::array<char, 4096> list{};
  const ssize_t size = getxattr(old_path.c_str(), kAccessList, list.data(), list.size());
  if (size > 0) fsetxattr(descriptor, kAccessList, list.data(), static_cast<std::size_t>(size), 0);
}

[[noreturn]] void refuse_irregular(const std::string& path, const struct stat& status) {
  throw Failure{{StatusCode::io_error, path + " is not a regular file",
                 S_ISDIR(status.st_mode) ? EISDIR : EINVAL}};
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

std::string file_in_folder(const std::string& path, std::span<const char* const> names) {
  const std::optional<struct stat> status = status_of(path, "open");
  if (!status || !S_ISDIR(status->st_mode)) return path;
  std::string list;
  for (const char* name : names) {
    const std::filesystem::path file = std::filesystem::path(path) / name;
    // A dangling link counts too, so that a stale file is never read in its place.
    std::error_code ignored;
    if (status_of(file, "open") || is_symlink(file, ignored)) return file;
    list += concat(list.empty() ? "" : " or ", name);
  }
  throw Failure{{StatusCode::io_error, concat(path, " is a folder without ", list), ENOENT}};
}

MappedFile::MappedFile(const std::string& path, const std::string& label) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const Descriptor file{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  struct stat status {};
  check_call(file.number >= 0 && fstat(file.number, &status) == 0, "open", label);
  if (!S_ISREG(status.st_mode)) refuse_irregular(label, status);
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return;
  void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.number, 0);
  // FUSE mounts with direct I/O refuse shared mappings. A private one that is never written differs
  // in nothing that matters here.
  if (address == MAP_FAILED) address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number, 0);
  check_call(address != MAP_FAILED, "map", label);
  owner.reset(address, [size](void* start) { munmap(start, size); });
  bytes = {static_cast<const std::uint8_t*>(address), size};
}

AtomicFile::AtomicFile(const std::string& path)
    : path_(follow_links(path)), folder_(folder_of(path_)), temporary_(unused_name(folder_)) {
  const std::optional<struct stat> old = status_of(path, "create");
  if (old && !S_ISREG(old->st_mode)) refuse_irregular(path, *old);
  // A file without a name vanishes if the process is killed. Naming it later needs /proc.
  if (access("/proc/self/fd", X_OK) == 0)
    descriptor_ = open(folder_.c_str(), O_WRONLY | O_CLOEXEC | O_TMPFILE, 0666);
  if (descriptor_ < 0) {
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL, 0666);
    check_call(descriptor_ >= 0, "create", path_);
    has_temporary_name_ = true;
  }
  if (old) copy_access(path_, *old, descriptor_);
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (has_temporary_name_) unlink(temporary_.c_str());
}

void AtomicFile::reserve(std::size_t bytes) {
  const bool lacks_room = fallocate(descriptor_, 0, 0, static_cast<off_t>(bytes)) != 0 &&
                          (errno == ENOSPC || errno == EDQUOT || errno == EFBIG);
  check_call(!lacks_room, "write", path_);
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
