// A delta holds the table rows in which one model differs from another. It is a safetensors file;
// docs/reference/deltas.md is the specification.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "model/model_rows.h"
#include "ref/floats.h"

namespace quantjit::model {

// What the names of a delta's tensors add to that of their table.
constexpr const char* kDeltaIds = ".ids";
constexpr const char* kDeltaRows = ".rows";
constexpr const char* kDeltaErased = ".erased";
constexpr const char* kDeltaDefault = ".default";

/// A table's digests before and after the delta; see rows/row_digest.h.
struct TableDigests {
  std::uint64_t base = 0;
  std::uint64_t result = 0;
};

/// What a delta between two whole files says about all but their tables.
struct WholeModel {
  std::uint64_t rest = 0;  ///< A digest of all else in the model, which is the same in both files.
  Metadata metadata;       ///< The new file's.
};

struct DeltaRecord {
  /// All the model's tables, changed or not, so that any skipped delta shows.
  std::map<std::string, TableDigests> tables;
  /// A delta without this is for tables only, and need not list the plain matrices.
  std::optional<WholeModel> whole = {};
  bool has_keyed_tables = false;
};

/// Returns the metadata of a delta with this record. It may also add a tensor.
Metadata encode_delta(const DeltaRecord& record, PendingTensors& tensors);

/// Rising row numbers or keys.
struct IdList {
  std::size_t size() const { return tensor.bytes.size() / sizeof(std::int64_t); }
  std::int64_t operator[](std::size_t i) const {
    return ref::load<std::int64_t>(tensor.bytes.data(), i);
  }

  Tensor tensor = {};
};

/// One table's part of a delta. Only a keyed table has the last two.
struct ChangedRows {
  IdList ids = {};
  Tensor rows = {};
  IdList erased = {};  ///< None of them is among `ids`.
  Tensor default_row = {};
};

/// What a table's changes must fit.
struct TableForm {
  std::size_t rows;
  std::size_t row_bytes;
  bool is_keyed;
};

class Delta {
 public:
  explicit Delta(const std::string& path) : Delta(read_checkpoint(path), path) {}
  /// Messages call the file `label`.
  Delta(Checkpoint file, std::string label);

  const DeltaRecord& record() const { return record_; }
  /// Whether the delta says anything about this table. Fails if it should, and does not.
  bool covers(const std::string& table) const;
  bool changes(const std::string& table) const;
  /// They lie in the file's mapping, unless `copies`.
  ChangedRows changed_rows(const std::string& table, const TableForm& form, bool copies) const;

  /// Fails with the likely cause, unless these tables have the digests that the delta starts from.
  void require_base(const Digests& digests) const;
  /// Fails for a table that the delta does not know.
  const TableDigests& digests_of(const std::string& table) const;
  /// `digest` is the table's with the delta's rows in it.
  void require_result(const std::string& table, std::uint64_t digest) const;

 private:
  /// Empty if the file lacks it.
  Tensor part(const std::string& name, const char* dtype, bool copies) const;

  std::string label_;
  Checkpoint file_;
  DeltaRecord record_;
};

}  // namespace quantjit::model
