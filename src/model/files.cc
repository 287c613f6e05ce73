#include "model/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <filesystem>
#include <optional>
#include <system_error>
#include <utility>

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

/// Gives the new file the old one's owner and rights, as far as this process may do that.
void copy_access(const std::string& old_path, const struct stat& old, int descriptor) {
  for (const uid_t owner : {old.st_uid, static_cast<uid_t>(-1)}) {
    if (fchown(descriptor, owner, old.st_gid) == 0) break;
  }
  constexpr const char* kAccessList = "system.posix_acl_access";
  fremovexattr(descriptor, kAccessList);  // The folder may have given it a default list.
  fchmod(descriptor, old.st_mode & 0777);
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

// Without O_NONBLOCK, opening a pipe would wait for a writer. Delegating to the other constructor
// makes the destructor run if this one fails.
InputFile::InputFile(const std::string& path, std::string label)
    : InputFile({}, nullptr, std::move(label)) {
  descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  check_call(descriptor_ >= 0 && fstat(descriptor_, &opened_) == 0, "open", label_);
  if (!S_ISREG(opened_.st_mode)) refuse_irregular(label_, opened_);
  if (opened_.st_size != 0) map();
}

InputFile::InputFile(Bytes bytes, std::shared_ptr<const void> owner, std::string label)
    : label_(std::move(label)), mapping_(bytes), owner_(std::move(owner)) {}

InputFile::~InputFile() {
  if (is_on_disk()) close(descriptor_);
}

void InputFile::map() {
  const auto size = static_cast<std::size_t>(opened_.st_size);
  void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor_, 0);
  // FUSE mounts with direct I/O refuse shared mappings. A private one that is never written differs
  // in nothing that matters here.
  if (address == MAP_FAILED) address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor_, 0);
  check_call(address != MAP_FAILED, "map", label_);
  owner_.reset(address, [size](void* start) { munmap(start, size); });
  mapping_ = {static_cast<const std::uint8_t*>(address), size};
}

void InputFile::read(Bytes part, void* out) const {
  auto* next = static_cast<std::uint8_t*>(out);
  if (!is_on_disk()) return static_cast<void>(std::ranges::copy(part, next));
  while (!part.empty()) {
    const ssize_t count = pread(descriptor_, next, part.size(), part.data() - mapping_.data());
    if (count < 0 && errno == EINTR) continue;
    check_call(count >= 0, "read", label_);
    if (count == 0) break;
    next += count;
    part = part.subspan(static_cast<std::size_t>(count));
  }
  struct stat now {};
  check_call(fstat(descriptor_, &now) == 0, "read", label_);
  if (!part.empty() || now.st_size != opened_.st_size ||
      now.st_mtim.tv_sec != opened_.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec) {
    throw Failure{{StatusCode::io_error,
                   label_ + " was overwritten after it was opened; open it again", ESTALE}};
  }
}

std::string InputFile::text(Bytes part) const {
  std::string text(part.size(), '\0');
  read(part, text.data());
  return text;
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

void AtomicFile::discard() {
  close(std::exchange(descriptor_, -1));
  if (std::exchange(has_temporary_name_, false)) unlink(temporary_.c_str());
}

void AtomicFile::reserve(std::size_t bytes) {
  // Before fallocate fails it takes all the free space, and other programs' writes fail meanwhile.
  struct statvfs disk {};
  if (fstatvfs(descriptor_, &disk) == 0 && disk.f_blocks != 0) {
    const std::size_t free = (geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * disk.f_frsize;
    if (bytes > free) fail_with(ENOSPC, concat("write ", bytes, " bytes to").c_str(), path_);
  }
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

const std::string& AtomicFile::finish() {
  check_call(fsync(descriptor_) == 0, "write", path_);
  if (!has_temporary_name_) {
    const std::string unnamed = concat("/proc/self/fd/", descriptor_);
    check_call(
        linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) == 0,
        "create", path_);
    has_temporary_name_ = true;
  }
  return temporary_;
}

void AtomicFile::commit() {
  check_call(rename(finish().c_str(), path_.c_str()) == 0, "replace", path_);
  has_temporary_name_ = false;
  // The rename survives a power failure only once the folder is synced too.
  const Descriptor folder{open(folder_.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECTORY)};
  if (folder.number >= 0) fsync(folder.number);
}

}  // namespace quantjit::model
