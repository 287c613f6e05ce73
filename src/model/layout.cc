#include "model/layout.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "model/record.h"

namespace quantjit::model {
namespace {

constexpr std::size_t kNewestVersion = 3;
constexpr const char* kVersionKey = "quantjit.version";
constexpr const char* kLayoutKey = "quantjit.layout";
constexpr const char* kInt8ModeKey = "int8_mode";
constexpr const char* kIdsKey = "ids";

template <class Enum>
bool has_value(const Json& record, const char* key, Enum value) {
  return record.contains(key) && record[key] == value_to_json(value);
}

template <class Enum>
void drop_if_default(Json& record, const char* key, Enum usual) {
  if (has_value(record, key, usual)) record.erase(key);
}

/// Version 1 lacks these keys, so they are written only where they make a difference.
void drop_new_keys_with_defaults(Json& layout) {
  for (Json& record : layout) {
    drop_if_default(record, kInt8ModeKey, LinearOptions().int8_mode);
    if (record.contains(kLookupKey))
      drop_if_default(record[kLookupKey], kIdsKey, EmbeddingBagOptions().ids);
  }
}

std::size_t checked_version(const Metadata& metadata) {
  const auto found = metadata.find(kVersionKey);
  require_of_file(found != metadata.end(), "the metadata has a layout but no ", kVersionKey);
  const std::string& text = found->second;
  std::size_t version = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), version).ptr;
  require_of_file(version != 0 && end == text.data() + text.size(), "its format version ",
                  in_quotes(text), " is not a number from 1 up");
  require_of_file(version <= kNewestVersion, "it has format version ", version,
                  ", and this quantjit reads up to ", kNewestVersion, "; upgrade quantjit");
  return version;
}

// This is the one place that picks the format version. A file gets the oldest version that can
// express it, so that older releases open all that they can and refuse the rest. A new spelling is
// looked for here. So is a new key, which `set_layout` must first drop where it has its default.
std::size_t oldest_version_for(const Json& layout) {
  const std::array new_formats = {value_to_json(RowFormat::int8_inline),
                                  value_to_json(RowFormat::float8_e4m3),
                                  value_to_json(RowFormat::float8_e5m2)};
  const auto needs_3 = [](const Json& record) {
    return has_value(record, kKindKey, EntryKind::keyed_table) ||
           (record.contains(kLookupKey) &&
            has_value(record[kLookupKey], kIdsKey, IdMapping::signed_modulo));
  };
  const auto needs_2 = [&](const Json& record) {
    return record.contains(kInt8ModeKey) ||
           (record.contains(kLookupKey) && record[kLookupKey].contains(kIdsKey)) ||
           (record.contains("format") && std::ranges::count(new_formats, record["format"]) != 0);
  };
  if (std::any_of(layout.begin(), layout.end(), needs_3)) return 3;
  return std::any_of(layout.begin(), layout.end(), needs_2) ? 2 : 1;
}

}  // namespace

bool has_layout(const Metadata& metadata) {
  return metadata.contains(kVersionKey) || metadata.contains(kLayoutKey);
}

Json read_layout(std::span<const Metadata> files) {
  Json layout = Json::object();
  for (const Metadata& metadata : files) {
    if (!has_layout(metadata)) continue;
    const std::size_t version = checked_version(metadata);
    require_of_file(metadata.contains(kLayoutKey), "the metadata has a version but no ",
                    kLayoutKey);
    const Json own = parse_object(metadata.find(kLayoutKey)->second, "the layout");
    const std::size_t needed = oldest_version_for(own);
    require_of_file(version >= needed, "it has format version ", version,
                    ", but its layout needs version ", needed);
    layout.update(own);
  }
  return layout;
}

void set_layout(Metadata& metadata, Json layout) {
  drop_new_keys_with_defaults(layout);
  metadata[kVersionKey] = std::to_string(oldest_version_for(layout));
  metadata[kLayoutKey] = to_json_text(layout);
}

bool has_padding(const Metadata& metadata) {
  return metadata.contains(kVersionKey) && checked_version(metadata) >= 2;
}

}  // namespace quantjit::model
