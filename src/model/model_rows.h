// A model file as a delta sees it: tables, whose rows may differ, and the rest.
#pragma once

#include <functional>

#include "model/catalog.h"
#include "ref/row_geometry.h"

namespace quantjit::model {

/// The metadata in which quantjit.torch.save describes a model.
constexpr const char* kTorchKey = "quantjit.torch";

/// A mapped table, or a plain float matrix, which may be loaded as one.
struct MappedTable {
  Bytes row(std::size_t number) const {
    return tensor->bytes.subspan(number * geometry.stride, geometry.row_bytes);
  }
  /// Calls `visit(first row, end)` for pieces of a few megabytes, and releases each afterwards.
  void for_each_piece(const std::function<void(std::size_t, std::size_t)>& visit) const;
  void release(std::size_t first, std::size_t end) const;
  std::uint64_t digest() const;

  const Tensor* tensor;
  std::size_t rows;
  ref::RowGeometry geometry;
};

class ModelRows {
 public:
  explicit ModelRows(Catalog catalog);

  const Catalog& catalog() const { return catalog_; }
  const std::map<std::string, MappedTable>& tables() const { return tables_; }
  /// That of all shards together.
  Metadata metadata() const;
  /// For each record and tensor, a digest of all that a delta cannot change.
  std::map<std::string, std::uint64_t> fixed_parts() const;

 private:
  Catalog catalog_;
  std::map<std::string, MappedTable> tables_;
};

std::uint64_t digest_of(const std::map<std::string, std::uint64_t>& parts);

/// Fails if `out` is one of the model's own files.
void require_other_file(const Checkpoint& model, const std::string& out, const char* reason);

}  // namespace quantjit::model
