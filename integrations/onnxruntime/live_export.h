// The tables of an export with `live=True`. All sessions of a process on that export share them, so
// a delta that the control graph applies reaches every one.
#pragma once

#include <atomic>
#include <mutex>

#include "session_file.h"

namespace quantjit::onnx {

class LiveExport {
 public:
  struct Table {
    explicit Table(const EmbeddingBag& loaded)
        : bag(loaded), rows(must(LiveTable::of(loaded.table()))) {}

    EmbeddingBag bag;
    LiveTable rows;
    std::atomic<std::size_t> skipped = 0;
  };

  /// The export lives as long as some node holds it. Its graphs tell it by a random attribute.
  static std::shared_ptr<LiveExport> of(const Node& node, const SessionFile& source);
  /// The same for a node that serves requests.
  static std::shared_ptr<LiveExport> serving(const Node& node, const SessionFile& source);

  /// Sorted by name.
  std::map<std::string, Table>& tables() { return tables_; }
  /// Returns the version of the rows afterwards. An empty delta changes nothing.
  std::string apply(std::span<const std::uint8_t> delta);

 private:
  void join(const SessionFile& source);
  void load(const ModelFile& file);

  std::mutex mutex_;
  std::map<std::string, Table> tables_;  ///< The map does not change after the first `join`.
  NamedTables named_;
  std::atomic<std::size_t> serving_nodes_ = 0;
  // These describe the file from which the tables last took their rows.
  std::string file_path_;
  std::string file_version_;
  std::string file_rows_version_;
};

}  // namespace quantjit::onnx
