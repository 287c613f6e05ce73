#include <quantjit/model_file.h>

#include "base/options.h"
#include "commands.h"
#include "output.h"

namespace quantjit::tool {

void inspect(const std::string& path, bool as_json) {
  const ModelFile file = unwrap(ModelFile::open(path));
  model::Json entries = model::Json::array();
  Rows rows = {{"name", "kind", "format", "shape", "size"}};
  std::size_t total = 0;
  for (const ModelEntry& entry : file.entries()) {
    const std::string kind(spelling(entry.kind));
    entries.push_back({{"name", entry.name},
                       {"kind", kind},
                       {"format", entry.format},
                       {"shape", entry.shape},
                       {"bytes", entry.bytes}});
    rows.push_back(
        {entry.name, kind, entry.format, shape_text(entry.shape), size_text(entry.bytes)});
    total += entry.bytes;
  }
  rows.push_back({"total", "", "", "", size_text(total)});
  if (as_json) {
    print_json({{"entries", entries}, {"bytes", total}});
  } else {
    print_table(rows);
  }
}

}  // namespace quantjit::tool
