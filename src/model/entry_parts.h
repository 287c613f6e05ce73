// Turns tables and plans into the tensors that a model file holds for them.
#pragma once

#include <quantjit/model_file.h>

#include "model/safetensors.h"

namespace quantjit::model {

/// The tensors of one entry, keyed by the suffix that each adds to the entry's name.
using Parts = PendingTensors;

/// A tensor that keeps `values` alive until the file is written.
template <class T>
PendingTensor owning_tensor(std::string dtype, Shape shape, std::vector<T> values) {
  const auto owner = std::make_shared<const std::vector<T>>(std::move(values));
  return pending_copy(
      {std::move(dtype),
       std::move(shape),
       {reinterpret_cast<const std::uint8_t*>(owner->data()), owner->size() * sizeof(T)},
       owner});
}

/// The table's spec in the file. Its stride is kept only if what lies between the rows is a little
/// padding of zeros, since in a slice of a larger matrix that is someone else's data.
TableSpec stored_spec(const EmbeddingTable& table);
/// A live table must be held while this is written.
PendingTensor rows_of(const EmbeddingTable& table, const TableSpec& stored);

Parts parts_of(const Linear& layer);
Parts parts_of(const Conv2d& layer);
Parts parts_of(const LocalConv2d& layer);
Parts parts_of(const BatchNorm& layer);

}  // namespace quantjit::model
