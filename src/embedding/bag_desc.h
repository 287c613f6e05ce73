#pragma once

#include <quantjit/embedding.h>

#include "ref/embedding.h"

namespace quantjit {

/// A table with checked options, which are also spelled out in the terms of the reference.
struct BagDesc {
  BagDesc(const EmbeddingTable& bag_table, const EmbeddingBagOptions& bag_options);

  EmbeddingTable table;
  EmbeddingBagOptions options;
  ref::PoolingRules rules;
  ref::Table rows;
};

}  // namespace quantjit
