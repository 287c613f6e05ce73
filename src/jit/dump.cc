#include "jit/dump.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdlib>
#include <string_view>

#include "base/error.h"

namespace quantjit::jit {
namespace {

void write_file(const std::string& path, int mode, std::string_view contents) {
  // The perf map's path is predictable and in a shared directory, so links are not followed.
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | mode, 0644);
  if (file < 0) return;
  [[maybe_unused]] const auto written = write(file, contents.data(), contents.size());
  close(file);
}

std::string hex(std::uintptr_t value) {
  std::array<char, 16> digits{};
  return {digits.data(),
          std::to_chars(digits.data(), digits.data() + digits.size(), value, 16).ptr};
}

/// A name that is too long for the file system loses its middle to a hash.
std::string file_name(const std::string& name) {
  constexpr std::size_t kKept = 110;
  if (name.size() <= 2 * kKept) return name;
  return concat(name.substr(0, kKept), "~", hex(std::hash<std::string>{}(name)), "~",
                name.substr(name.size() - kKept));
}

}  // namespace

void dump_if_asked(const std::string& name, const Code& code, const Kernel& kernel) {
  const char* directory = secure_getenv("QUANTJIT_DUMP");
  if (directory == nullptr || *directory == '\0') return;

  const std::string stem = concat(directory, "/", file_name(name));
  write_file(stem + ".bin", O_TRUNC,
             {reinterpret_cast<const char*>(code.bytes.data()), code.instruction_bytes});
  std::string loops;
  for (const auto& [begin, end] : code.hot_loops) loops += concat(begin, " ", end, "\n");
  write_file(stem + ".loops", O_TRUNC, loops);

  const auto address = reinterpret_cast<std::uintptr_t>(kernel.address());
  write_file(concat("/tmp/perf-", getpid(), ".map"), O_APPEND,
             concat(hex(address), " ", hex(code.instruction_bytes), " quantjit.", name, "\n"));
}

}  // namespace quantjit::jit
