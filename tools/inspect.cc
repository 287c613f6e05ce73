#include <quantjit/model_file.h>

#include "base/checks.h"
#include "commands.h"
#include "model/access.h"
#include "output.h"

namespace quantjit::tool {
namespace {

/// Empty but for an int8 linear layer.
std::string int8_mode_of(const model::Catalog& file, const ModelEntry& entry) {
  if (entry.kind != EntryKind::linear || entry.format != "int8") return "";
  return std::string(
      spelling(model::from_record<LinearOptions>(file.layout()[entry.name]).int8_mode));
}

}  // namespace

void inspect(const std::string& path, bool as_json) {
  const model::Catalog file(path);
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
    const std::string mode = int8_mode_of(file, entry);
    if (!mode.empty()) entries.back()["int8_mode"] = mode;
    const std::string format = mode.empty() ? entry.format : entry.format + " " + mode;
    rows.push_back({entry.name, kind, format, shape_text(entry.shape), size_text(entry.bytes)});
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
