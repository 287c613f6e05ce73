// Reading JSON that is not trusted.
#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

#include "base/error.h"

namespace quantjit::model {

/// This makes Json a type of our own, which no other user of the JSON library shares.
template <class T, class Enable = void>
struct Serializer : nlohmann::adl_serializer<T, Enable> {};
using Json = nlohmann::basic_json<std::map, std::vector, std::string, bool, std::int64_t,
                                  std::uint64_t, double, std::allocator, Serializer>;

}  // namespace quantjit::model

// The library's destructor avoids recursion with a stack that it allocates, and so ends a process
// that is out of memory. Our documents are shallow, so this one recurses.
template <>
inline quantjit::model::Json::~basic_json() noexcept {
  if (is_structured()) clear();
  [](auto& self) {  // From version 3.11.3 on, a member's destructor does this.
    if constexpr (requires { self.m_type; }) self.m_value.destroy(self.m_type);
  }(*this);
}

namespace quantjit::model {

/// Like `require`, for the contents of a file.
template <class... Parts>
void require_of_file(bool condition, const Parts&... parts) {
  if (!condition) fail(StatusCode::bad_file, parts...);
}

/// Runs `body`, and puts `label` in front of any failure's message. A bad argument there came from
/// the file.
template <class Body>
auto within(const std::string& label, Body body) {
  try {
    return body();
  } catch (const Failure& failure) {
    const StatusCode code = failure.status.code();
    fail(code == StatusCode::invalid_argument ? StatusCode::bad_file : code, label, ": ",
         failure.status.message());
  }
}

/// `text` with all but printable ASCII escaped, so that it is safe on a terminal.
std::string escaped(std::string_view text);
/// The same, in quotes and cut short, for a message.
std::string in_quotes(std::string_view text);

Json parse_object(std::string_view text, const char* what);
/// Fails for a string that is not UTF-8.
std::string to_json_text(const Json& value);

const Json& member(const Json& object, const char* key);
const std::string& as_string(const Json& value, const char* what);
std::size_t as_size(const Json& value, const char* what);
std::vector<std::size_t> as_sizes(const Json& value, const char* what);

}  // namespace quantjit::model
