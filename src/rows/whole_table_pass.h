// A lookup in a mapped table should read only its own pages from the disk, while a pass over the
// whole table should read ahead.
#pragma once

#include <quantjit/embedding_table.h>

#include "base/pages.h"

namespace quantjit {

/// While this lives, the system reads ahead in the table. It does nothing for one that is not
/// mapped.
class WholeTablePass {
 public:
  /// Marks a table that lies in a mapped file, and turns reading ahead off there.
  static EmbeddingTable on_demand(EmbeddingTable table) {
    table.is_on_demand_ = true;
    set_read_ahead(table.packed(), false);
    return table;
  }

  explicit WholeTablePass(const EmbeddingTable& table) {
    if (table.is_on_demand_) rows_ = table.packed();
    set_read_ahead(rows_, true);
  }
  ~WholeTablePass() { set_read_ahead(rows_, false); }
  WholeTablePass(const WholeTablePass&) = delete;
  WholeTablePass& operator=(const WholeTablePass&) = delete;

 private:
  std::span<const std::uint8_t> rows_;
};

}  // namespace quantjit
