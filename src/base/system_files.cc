#include "base/system_files.h"

#include <array>
#include <charconv>
#include <cstdio>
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
  const char unit = *std::from_chars(text.c_str(), text.c_str() + text.size(), number).ptr;
  if (unit == 'K') return number << 10;
  return unit == 'M' ? number << 20 : number;
}

}  // namespace quantjit
