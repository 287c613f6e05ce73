#include "model/layout.h"

#include <charconv>

namespace quantjit::model {
namespace {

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
  require_of_file(version <= kFormatVersion, "it has format version ", version,
                  ", and this quantjit reads up to ", kFormatVersion, "; upgrade quantjit");
}

}  // namespace

Json read_layout(const Checkpoint& checkpoint) {
  Json layout = Json::object();
  for (const Metadata& metadata : checkpoint.metadata) {
    if (!metadata.contains(kVersionKey) && !metadata.contains(kLayoutKey)) continue;
    require_known_version(metadata);
    require_of_file(metadata.contains(kLayoutKey), "the metadata has a version but no ",
                    kLayoutKey);
    layout.update(parse_object(metadata.find(kLayoutKey)->second, "the layout"));
  }
  return layout;
}

void set_layout(Metadata& metadata, const Json& layout) {
  metadata[kVersionKey] = concat(kFormatVersion);
  metadata[kLayoutKey] = to_json_text(layout);
}

#define QUANTJIT_RETURN_LIST(...)                                               \
  static constexpr auto kList = std::to_array<std::string_view>({__VA_ARGS__}); \
  return kList

std::span<const std::string_view> part_suffixes(EntryKind kind) {
  if (kind == EntryKind::table) {
    QUANTJIT_RETURN_LIST("", ".row_map");
  }
  if (kind == EntryKind::linear) {
    QUANTJIT_RETURN_LIST(".weight", ".bias", ".scales", ".zero_points");
  }
  if (kind == EntryKind::batch_norm) {
    QUANTJIT_RETURN_LIST(".running_mean", ".running_var", ".weight", ".bias");
  }
  QUANTJIT_RETURN_LIST(".weight", ".bias");
}

}  // namespace quantjit::model
