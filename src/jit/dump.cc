#include "jit/dump.h"

#include <unistd.h>

#include <array>
#include <charconv>

#include "base/error.h"
#include "base/system_files.h"

namespace quantjit::jit {
namespace {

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
  const char* directory = dump_folder();
  if (directory == nullptr) return;

  const std::string stem = concat(directory, "/", file_name(name));
  write_debug_file(stem + ".bin", WriteMode::replace,
                   {reinterpret_cast<const char*>(code.bytes.data()), code.instruction_bytes});
  std::string loops;
  for (const auto& [begin, end] : code.hot_loops) loops += concat(begin, " ", end, "\n");
  write_debug_file(stem + ".loops", WriteMode::replace, loops);

  const auto address = reinterpret_cast<std::uintptr_t>(kernel.address());
  write_debug_file(
      concat("/tmp/perf-", getpid(), ".map"), WriteMode::append,
      concat(hex(address), " ", hex(code.instruction_bytes), " quantjit.", name, "\n"));
}

}  // namespace quantjit::jit
