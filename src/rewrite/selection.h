// Which tensors of a checkpoint `quantize` turns into tables and into linear layers.
#pragma once

#include <vector>

#include "model/catalog.h"
#include "rewrite/rewrite.h"
#include "rewrite/table_stream.h"

namespace quantjit::rewrite {

struct Table {
  std::size_t size() const { return spec.rows * spec.row_stride; }

  std::string name;
  const model::Tensor* source;
  TableSpec spec;
  /// Its name or a bias beside it suggests that it is a linear layer's weight.
  bool looks_like_linear;
  QuantizationError error = {};
};

struct LinearLayer {
  std::string name;  ///< Its tensors are NAME.weight and NAME.bias.
  const model::Tensor* source;
  const model::Tensor* bias;  ///< Null if it has none.
  LinearOptions options;
  std::size_t size = 0;
  QuantizationError error = {};
};

struct Selection {
  std::vector<Table> tables;
  std::vector<LinearLayer> layers;
  std::vector<std::string> left_in_float;  ///< Tables that int8 would not suit.
};

/// Each float matrix takes the first pattern that matches its name, and `--linear` comes first.
Selection select_tensors(const model::Catalog& catalog, const QuantizeRequest& request);

}  // namespace quantjit::rewrite
