// What the Python package and the tool need of model files beyond their public API.
#pragma once

#include <string>

#include <quantjit/model_file.h>

#include "model/catalog.h"
#include "model/delta.h"
#include "model/model_rows.h"
#include "model/record.h"

namespace quantjit {

/// A note is a string in a file's metadata that only its writer understands, such as the structure
/// of a PyTorch model. Other readers pass it by.
void add_note(ModelWriter& writer, const std::string& key, const std::string& text);
/// Adds a plain tensor whose bytes are produced while the file is written.
void add_pending(ModelWriter& writer, std::string_view name, const model::PendingTensor& tensor);

/// `ModelWriter::save` without the last step. Returns where in the file each tensor starts.
std::map<std::string, std::size_t> write_uncommitted(const ModelWriter& writer,
                                                     model::AtomicFile& file);

const model::Catalog& catalog_of(const ModelFile& file);

void apply_opened_delta(const model::Delta& delta, const NamedTables& tables);

}  // namespace quantjit
