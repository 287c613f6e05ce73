// A record is the JSON object that holds the shape and the options of one entry of a model file.
// Its keys, spellings and defaults all come from the descriptions in base/options.h.
#pragma once

#include <cmath>
#include <string>

#include "base/options.h"
#include "model/json.h"

namespace quantjit::model {

/// The image size that a local convolution is for. In the API it is an argument, not an option.
struct LocalImage {
  Size2d size = {};
};

}  // namespace quantjit::model

template <>
inline constexpr auto quantjit::kFields<quantjit::model::LocalImage> =
    fields(field("image_", &model::LocalImage::size).required());

namespace quantjit::model {

/// The key that says which structs a record holds.
constexpr const char* kKindKey = "kind";
/// The key under which a table's record may hold a second record, of EmbeddingBagOptions.
constexpr const char* kLookupKey = "lookup";

template <PlainValue T>
Json value_to_json(const T& value) {
  if constexpr (kIsOptional<T>) {
    return value ? value_to_json(*value) : Json();
  } else if constexpr (std::is_enum_v<T>) {
    return spelling(value);
  } else if constexpr (std::is_floating_point_v<T>) {
    // JSON has no number for infinity.
    return std::isfinite(value) ? Json(value) : Json(value > 0 ? "inf" : "-inf");
  } else {
    return value;
  }
}

template <PlainValue T>
T value_from_json(const Json& json, const char* key) {
  if constexpr (kIsOptional<T>) {
    return json.is_null() ? T() : value_from_json<typename T::value_type>(json, key);
  } else if constexpr (std::is_enum_v<T>) {
    const std::string& text = as_string(json, key);
    const std::optional<T> value = find_enumerator<T>(text);
    if (!value) fail(StatusCode::bad_file, key, " ", in_quotes(text), " is unknown");
    return *value;
  } else if constexpr (std::is_floating_point_v<T>) {
    const std::string_view text = json.is_string() ? as_string(json, key) : std::string_view();
    if (text == "inf" || text == "-inf") return text == "inf" ? INFINITY : -INFINITY;
    require_of_file(json.is_number(), key, " is not a number");
    return json.get<T>();
  } else {
    const bool fits = json.is_number_unsigned()
                          ? std::in_range<T>(json.get<std::uint64_t>())
                          : json.is_number_integer() && std::in_range<T>(json.get<std::int64_t>());
    require_of_file(fits, key, " is not a whole number in range");
    return json.get<T>();
  }
}

/// Calls `visit(FieldName, value)` for each field of `object` that files hold.
template <Described Struct, class Visit>
void for_each_stored_field(Struct& object, const Visit& visit) {
  for_each_field(object, [&]<class T>(const FieldName& field, T& value, const auto& /*default*/,
                                      const auto& /*limit*/) {
    if constexpr (PlainValue<std::remove_const_t<T>>) {
      if (field.is_stored()) visit(field, value);
    }
  });
}

/// One record with the fields of all these structs side by side.
template <Described... Structs>
Json to_record(const Structs&... structs) {
  Json record = Json::object();
  const auto add = [&](const FieldName& field, const auto& value) {
    record[field.key()] = value_to_json(value);
  };
  (for_each_stored_field(structs, add), ...);
  return record;
}

/// The same with the entry's kind, as the layout holds it.
template <Described... Structs>
Json entry_record(EntryKind kind, const Structs&... structs) {
  Json record = to_record(structs...);
  record[kKindKey] = spelling(kind);
  return record;
}

/// Reads one struct out of a record that may hold others too. A missing key takes its default,
/// unless the field is required.
template <Described Struct>
Struct from_record(const Json& record) {
  Struct result;
  for_each_stored_field(result, [&]<class T>(const FieldName& field, T& value) {
    const std::string key = field.key();
    if (field.is_required || record.contains(key))
      value = value_from_json<T>(member(record, key.c_str()), key.c_str());
  });
  return result;
}

/// Fails for a key that is neither a field of these structs nor one of `other_keys`. Ignoring it
/// could change results, since it may be a misspelled option or one from a later release.
template <Described... Structs>
void require_known_keys(const Json& record, std::initializer_list<const char*> other_keys = {}) {
  require_of_file(record.is_object(), "it is not a JSON object");
  Json known = to_record(Structs{}...);
  for (const char* key : other_keys) known[key] = nullptr;
  for (const auto& item : record.items()) {
    if (!known.contains(item.key()))
      fail(StatusCode::bad_file, "the key ", in_quotes(item.key()), " is unknown");
  }
}

}  // namespace quantjit::model
