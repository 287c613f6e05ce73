// A delta holds the table rows in which one model file differs from another. It is a safetensors
// file; docs/live_tables.md is the specification.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>

#include "model/safetensors.h"

namespace quantjit::model {

constexpr std::string_view kDeltaIds = ".ids";
constexpr std::string_view kDeltaRows = ".rows";

/// A table's digests before and after the delta; see rows/row_digest.h.
struct TableDigests {
  std::uint64_t base = 0;
  std::uint64_t result = 0;
};

struct DeltaRecord {
  /// All the model's tables, changed or not, so that any skipped delta shows.
  std::map<std::string, TableDigests> tables;
  std::uint64_t rest = 0;  ///< A digest of all else in the model, which is the same in both files.
  Metadata metadata;       ///< The new file's.
};

/// Returns the metadata of a delta with this record. It may also add a tensor.
Metadata encode_delta(const DeltaRecord& record, PendingTensors& tensors);

/// The changed rows of one table.
struct ChangedRows {
  std::size_t count() const { return ids.size() / sizeof(std::int64_t); }
  std::uint64_t id(std::size_t i) const;

  Bytes ids;  ///< They rise, and lie within the table.
  Bytes rows;
  std::array<std::shared_ptr<const void>, 2> owners = {};
};

class Delta {
 public:
  explicit Delta(const std::string& path);

  const DeltaRecord& record() const { return record_; }
  bool changes(const std::string& table) const;
  /// Fails unless they fit a table of this size. They lie in the file's mapping, unless `copies`.
  ChangedRows changed_rows(const std::string& table, std::size_t rows, std::size_t row_bytes,
                           bool copies) const;

  /// Fails with the likely cause, unless these tables have the digests that the delta starts from.
  void require_base(const std::map<std::string, std::uint64_t>& digests) const;
  /// Fails for a table that the delta does not know.
  const TableDigests& digests_of(const std::string& table) const;
  /// `digest` is the table's with the delta's rows in it.
  void require_result(const std::string& table, std::uint64_t digest) const;

 private:
  std::string path_;
  Checkpoint file_;
  DeltaRecord record_;
};

}  // namespace quantjit::model
