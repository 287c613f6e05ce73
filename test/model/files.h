#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <bit>
#include <filesystem>
#include <fstream>
#include <string>

namespace quantjit::test {

/// A test with a folder of its own.
class WithFolder : public testing::Test {
 protected:
  WithFolder() { std::filesystem::create_directories(folder_); }
  ~WithFolder() override { std::filesystem::remove_all(folder_); }

  std::string path(const std::string& name = "model.safetensors") const { return folder_ / name; }

  std::string write(const std::string& contents,
                    const std::string& name = "model.safetensors") const {
    std::ofstream(path(name), std::ios::binary) << contents;
    return path(name);
  }

 private:
  std::filesystem::path folder_ = testing::TempDir() + "quantjit-model-" + std::to_string(getpid());
};

inline std::string contents_of(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

inline std::string safetensors(const std::string& header, const std::string& data = "") {
  return std::string(std::bit_cast<std::array<char, 8>>(header.size()).data(), 8) + header + data;
}

}  // namespace quantjit::test
