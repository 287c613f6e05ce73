#include "model/json.h"

namespace quantjit::model {
namespace {

constexpr int kMaxDepth = 32;

/// Copying, printing and destroying a value recurse, so deep nesting would overflow the stack.
void require_shallow(std::string_view text, const char* what) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') in_string = !in_string;
    if (in_string) {
      if (text[i] == '\\') ++i;
      continue;
    }
    if (text[i] == '[' || text[i] == '{')
      require_of_file(++depth <= kMaxDepth, what, " is nested too deeply");
    if (text[i] == ']' || text[i] == '}') --depth;
  }
}

}  // namespace

std::string escaped(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string safe;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    safe += byte >= ' ' && byte <= '~' && c != '\\'
                ? std::string{c}
                : std::string{'\\', 'x', kDigits[byte / 16], kDigits[byte % 16]};
  }
  return safe;
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t kLongest = 120;
  return concat("'", escaped(text.substr(0, kLongest)), text.size() > kLongest ? "...'" : "'");
}

Json parse_object(std::string_view text, const char* what) {
  require_shallow(text, what);
  try {
    Json value = Json::parse(text);
    require_of_file(value.is_object(), what, " is not a JSON object");
    return value;
  } catch (const Json::parse_error& error) {
    fail(StatusCode::bad_file, what, " is not valid JSON: see its byte ", error.byte);
  } catch (const Json::out_of_range&) {
    fail(StatusCode::bad_file, what, " holds a number that is too large");
  }
}

std::string to_json_text(const Json& value) {
  try {
    return value.dump();
  } catch (const Json::type_error&) {
    fail(StatusCode::invalid_argument, "a name is not valid UTF-8");
  }
}

const Json& member(const Json& object, const char* key) {
  require_of_file(object.is_object() && object.contains(key), "'", key, "' is missing");
  return object[key];
}

const std::string& as_string(const Json& value, const char* what) {
  require_of_file(value.is_string(), what, " is not a string");
  return value.get_ref<const std::string&>();
}

std::size_t as_size(const Json& value, const char* what) {
  require_of_file(value.is_number_unsigned(), what, " is not a whole number from 0 up");
  return value.get<std::size_t>();
}

std::vector<std::size_t> as_sizes(const Json& value, const char* what) {
  require_of_file(value.is_array(), what, " is not a list");
  std::vector<std::size_t> sizes;
  for (const Json& element : value) sizes.push_back(as_size(element, what));
  return sizes;
}

}  // namespace quantjit::model
