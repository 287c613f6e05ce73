// The input is a delta, for the tables of version3.safetensors. It must change all or nothing.
#include <quantjit/model_file.h>

#include "fuzz/harness.h"
#include "support/expect.h"

namespace quantjit::test {

void run_script(Play& play) {
  static const ModelFile file = must(ModelFile::open(QUANTJIT_TEST_DATA "/version3.safetensors"));
  static const std::string first_version = must(file.rows_version());
  const KeyedTable items = must(file.keyed_table("items"));
  const LiveTable hashed = must(LiveTable::of(must(file.table("hashed", {TableMemory::live}))));
  const NamedTables tables = {{"items", &items}, {"hashed", &hashed}};
  if (apply_delta_bytes(play.script(), tables).ok()) must(file.restore(tables));
  // A copy's digest is summed anew, and so does not trust what the table has kept count of.
  const LiveTable items_copy = must(LiveTable::create(items));
  const LiveTable hashed_copy = must(LiveTable::create(hashed));
  if (must(rows_version({{"items", &items_copy}, {"hashed", &hashed_copy}})) != first_version)
    throw std::logic_error("a refused delta has changed a table, or restoring has missed a row");
}

}  // namespace quantjit::test
