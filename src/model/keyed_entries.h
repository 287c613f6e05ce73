// A keyed table in a model file: its rows in the order of their keys, the keys, and a default row.
// Equal contents thus give equal bytes, whatever updates led to them.
#pragma once

#include "model/catalog.h"
#include "model/entry_parts.h"

namespace quantjit::model {

/// The table must be held from now until the parts are written.
Parts keyed_parts(const EmbeddingTable& table);

EmbeddingTable load_keyed_table(const Catalog& catalog, const ModelEntry& entry);

}  // namespace quantjit::model
