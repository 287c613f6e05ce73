// The tables of an export with `live=True`. All sessions of a process on that export share them, so
// a delta that the control graph applies reaches every one.
#pragma once

#include <atomic>
#include <deque>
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

  /// The export lives as long as some session holds it. If the file has rows that this process has
  /// never served, the tables get those.
  static std::shared_ptr<LiveExport> of(const SessionFile& source);

  /// Sorted by name.
  std::map<std::string, Table>& tables() { return tables_; }
  /// Returns the version of the rows afterwards. An empty delta changes nothing.
  std::string apply(std::span<const std::uint8_t> delta);

 private:
  void join(const SessionFile& source);
  void load(const ModelFile& file);
  void note_version();

  std::mutex mutex_;
  std::map<std::string, Table> tables_;  ///< The map does not change after the first `join`.
  NamedTables named_;
  std::string file_version_;
  std::deque<std::string> versions_;  ///< Those that the rows have had lately, the oldest first.
};

}  // namespace quantjit::onnx
