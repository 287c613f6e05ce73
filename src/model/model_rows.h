// A model file as a delta sees it: tables, whose rows may differ, and the rest.
#pragma once

#include "model/stored_table.h"

namespace quantjit::model {

/// The metadata in which quantjit.torch.save describes a model.
constexpr const char* kTorchKey = "quantjit.torch";

/// Digests by the names of what they stand for.
using Digests = std::map<std::string, std::uint64_t>;

class ModelRows {
 public:
  explicit ModelRows(Catalog catalog);
  ModelRows(const ModelRows&) = delete;  // The tables point into the catalog.
  ModelRows& operator=(const ModelRows&) = delete;

  const Catalog& catalog() const { return catalog_; }
  const std::map<std::string, StoredTable>& tables() const { return tables_; }
  /// That of all shards together.
  Metadata metadata() const;
  /// For each record and tensor, a digest of all that a delta cannot change.
  Digests fixed_parts() const;

 private:
  Catalog catalog_;
  std::map<std::string, StoredTable> tables_;
};

std::uint64_t digest_of(const Digests& parts);
/// Many JSON readers keep only 53 bits of a number, so digests are written as text.
std::string digest_text(std::uint64_t digest);
/// See `quantjit::rows_version`.
inline std::string version_of(const Digests& tables) { return digest_text(digest_of(tables)); }

/// Fails if `out` is one of the model's own files.
void require_other_file(const Checkpoint& model, const std::string& out, const char* reason);

}  // namespace quantjit::model
