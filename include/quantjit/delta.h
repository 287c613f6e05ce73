// Deltas: files with the changed rows of a model's tables. See docs/deltas.md.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include <quantjit/live_table.h>

namespace quantjit {

class ModelFile;

/// Live tables by their names in the model file. Null stands for one that this process does not
/// serve.
using NamedTables = std::map<std::string, const LiveTable*>;

/// Applies a file that `quantjit diff` or a DeltaWriter wrote. It changes nothing unless each table
/// holds exactly the rows that the delta starts from. Every table that it changes must be named.
QUANTJIT_API Status apply_delta(const std::string& path, const NamedTables& tables);
/// The same for the contents of such a file.
QUANTJIT_API Status apply_delta_bytes(std::span<const std::uint8_t> contents,
                                      const NamedTables& tables);

/// A checksum of the tables' names and rows, in hexadecimal. If they are all of a model's tables,
/// it can be compared with `ModelFile::rows_version` and with what `DeltaWriter::write` returns.
/// The first call reads each table.
QUANTJIT_API Result<std::string> rows_version(const NamedTables& tables);

/// Writes a chain of deltas from the ids and rows that a trainer has changed. It keeps a checksum
/// of each row, and the rows of the next delta. One thread may use it at a time.
class QUANTJIT_API DeltaWriter {
 public:
  /// The first delta starts from this file's rows. They are read once, now.
  static Result<DeltaWriter> create(const ModelFile& base);
  ~DeltaWriter();
  DeltaWriter(DeltaWriter&& other) noexcept;
  DeltaWriter& operator=(DeltaWriter&& other) noexcept;

  // These three add to the next delta. After an error in their arguments, nothing has changed.

  /// As `LiveTable::update`.
  Status update(std::string_view table, IndexSpan ids, ConstFloatSpan weights,
                const UpdateOptions& options = {});
  /// As `KeyedTable::erase`.
  Status erase(std::string_view table, IndexSpan keys);
  /// Replaces the default row of a keyed table that has one.
  Status update_default(std::string_view table, ConstFloatSpan weights,
                        const UpdateOptions& options = {});

  /// Writes all changes since the last delta, and returns the `rows_version` that they lead to.
  /// After an error the changes are still there, for another try.
  Result<std::string> write(const std::string& path);

  Result<TableSpec> spec(std::string_view table) const;

 private:
  struct Impl;
  explicit DeltaWriter(std::unique_ptr<Impl> impl);
  Impl& contents() const;

  std::unique_ptr<Impl> impl_;
};

}  // namespace quantjit
