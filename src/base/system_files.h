// Reads the small text files in which Linux describes the machine and the process.
#pragma once

#include <cstddef>
#include <string>

namespace quantjit {

/// The whole text, or an empty one if the file cannot be read.
std::string read_system_file(const std::string& path);

/// The number that the file starts with, times 2^10 or 2^20 if "K" or "M" follows. It is 0 if there
/// is none, or if it is negative.
std::size_t read_system_number(const std::string& path);

}  // namespace quantjit
