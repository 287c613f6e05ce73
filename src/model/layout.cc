#include "model/layout.h"

#include <charconv>

namespace quantjit::model {
namespace {

constexpr std::size_t kNewestVersion = 1;
constexpr const char* kVersionKey = "quantjit.version";
constexpr const char* kLayoutKey = "quantjit.layout";

void require_known_version(const Metadata& metadata) {
  const auto found = metadata.find(kVersionKey);
  require_of_file(found != metadata.end(), "the metadata has a layout but no ", kVersionKey);
  const std::string& text = found->second;
  std::size_t version = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), version).ptr;
  require_of_file(version != 0 && end == text.data() + text.size(), "its format version ",
                  in_quotes(text), " is not a number from 1 up");
  require_of_file(version <= kNewestVersion, "it has format version ", version,
                  ", and this quantjit reads up to ", kNewestVersion, "; upgrade quantjit");
}

}  // namespace

Json read_layout(std::span<const Metadata> files) {
  Json layout = Json::object();
  for (const Metadata& metadata : files) {
    if (!metadata.contains(kVersionKey) && !metadata.contains(kLayoutKey)) continue;
    require_known_version(metadata);
    require_of_file(metadata.contains(kLayoutKey), "the metadata has a version but no ",
                    kLayoutKey);
    layout.update(parse_object(metadata.find(kLayoutKey)->second, "the layout"));
  }
  return layout;
}

void set_layout(Metadata& metadata, const Json& layout) {
  // This is the one place that picks the format version. A file gets the oldest version that can
  // express it, so that older releases open all that they can and refuse the rest. So far there is
  // only version 1. An option or a spelling that version 1 lacks is handled here: drop the new key
  // from each record where it has its default, and write version 2 if anything new remains.
  metadata[kVersionKey] = "1";
  metadata[kLayoutKey] = to_json_text(layout);
}

}  // namespace quantjit::model
