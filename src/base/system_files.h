// Reads the small text files in which Linux describes the machine and the process, and writes those
// that help with debugging.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace quantjit {

/// The whole text, or an empty one if the file cannot be read.
std::string read_system_file(const std::string& path);

/// The number that the file starts with, times 2^10 or 2^20 if "K" or "M" follows. It is 0 if there
/// is none, or if it is negative.
std::size_t read_system_number(const std::string& path);

/// The folder that QUANTJIT_DUMP names, or null.
const char* dump_folder();

enum class WriteMode { replace, append };
/// A failure is ignored. A link is not followed, since the path may be a predictable one in a
/// shared folder.
void write_debug_file(const std::string& path, WriteMode mode, std::string_view contents);

}  // namespace quantjit
