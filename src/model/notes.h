// A note is a string in a file's metadata that only its writer understands. The Python package
// keeps the structure of a PyTorch model in one. Other readers pass it by.
#pragma once

#include <optional>
#include <string>

#include <quantjit/model_file.h>

namespace quantjit {

void add_note(ModelWriter& writer, const std::string& key, const std::string& text);
std::optional<std::string> find_note(const ModelFile& file, const std::string& key);

}  // namespace quantjit
