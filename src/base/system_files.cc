#include "base/system_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <memory>

namespace quantjit {

std::string read_system_file(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
  std::string text;
  std::array<char, 1024> chunk{};
  while (const std::size_t size = file ? std::fread(chunk.data(), 1, chunk.size(), file.get()) : 0)
    text.append(chunk.data(), size);
  return text;
}

std::size_t read_system_number(const std::string& path) {
  const std::string text = read_system_file(path);
  std::size_t number = 0;
  std::from_chars(text.c_str(), text.c_str() + text.size(), number);
  return number;
}

const char* dump_folder() {
  const char* folder = secure_getenv("QUANTJIT_DUMP");
  return folder == nullptr || *folder == '\0' ? nullptr : folder;
}

void write_debug_file(const std::string& path, WriteMode mode, std::string_view contents) {
  const int flag = mode == WriteMode::append ? O_APPEND : O_TRUNC;
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | flag, 0644);
  if (file < 0) return;
  [[maybe_unused]] const auto written = write(file, contents.data(), contents.size());
  close(file);
}

}  // namespace quantjit
