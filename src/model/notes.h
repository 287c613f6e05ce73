// A note is a string in a file's metadata that only its writer understands. The Python package
// keeps the structure of a PyTorch model in one. Other readers pass it by.
#pragma once

#include <string>

#include <quantjit/model_file.h>

namespace quantjit {

void add_note(ModelWriter& writer, const std::string& key, const std::string& text);

}  // namespace quantjit
