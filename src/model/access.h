// What the Python package needs of model files beyond their public API.
#pragma once

#include <string>

#include <quantjit/model_file.h>

#include "model/catalog.h"

namespace quantjit {

/// A note is a string in a file's metadata that only its writer understands, such as the structure
/// of a PyTorch model. Other readers pass it by.
void add_note(ModelWriter& writer, const std::string& key, const std::string& text);
/// Adds a plain tensor whose bytes are produced while the file is written.
void add_pending(ModelWriter& writer, std::string_view name, const model::PendingTensor& tensor);

const model::Catalog& catalog_of(const ModelFile& file);

}  // namespace quantjit
