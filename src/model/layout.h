// What quantjit adds to the metadata of a safetensors file: a format version, and the layout. The
// layout is a JSON object that maps the name of each table and layer to its record (see record.h).
// docs/reference/model_format.md is the specification.
#pragma once

#include <span>
#include <string_view>

#include "model/json.h"
#include "model/metadata.h"

namespace quantjit::model {

/// The layouts of all of a checkpoint's files, merged; empty if they have none.
Json read_layout(std::span<const Metadata> files);

bool has_layout(const Metadata& metadata);

/// Adds the layout and its format version. Every file that quantjit writes passes through here.
void set_layout(Metadata& metadata, Json layout);

/// Whether a file with this metadata has padding tensors, which start each matrix on a cache line.
bool has_padding(const Metadata& metadata);
/// In a file that has padding, such names are reserved for it. In any other they mean nothing.
constexpr std::string_view kPaddingPrefix = "__padding__.";

}  // namespace quantjit::model
