// Reads JSON from files that may be damaged or hostile. Whatever is wrong is a `bad_file` error.
#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

#include "base/error.h"

namespace quantjit::model {

/// This adds nothing to the default serializer. It only makes `Json` a different type from
/// `nlohmann::json`, so that the destructor below affects no other user of the JSON library.
template <class T, class Enable = void>
struct Serializer : nlohmann::adl_serializer<T, Enable> {};
using Json = nlohmann::basic_json<std::map, std::vector, std::string, bool, std::int64_t,
                                  std::uint64_t, double, std::allocator, Serializer>;

}  // namespace quantjit::model

// The JSON library's own destructor allocates a stack in order to avoid recursion, so it terminates
// a process that is out of memory. Our documents have a bounded depth, so this one just recurses.
template <>
inline quantjit::model::Json::~basic_json() noexcept {
  if (is_structured()) clear();
  // Before version 3.11.3 the value must be freed here; since then a member's destructor frees it.
  // The lambda is generic so that `if constexpr` can tell the versions apart.
  [](auto& self) {
    if constexpr (requires { self.m_type; }) self.m_value.destroy(self.m_type);
  }(*this);
}

namespace quantjit::model {

/// Like `require`, for the contents of a file.
template <class... Parts>
void require_of_file(bool condition, const Parts&... parts) {
  if (!condition) fail(StatusCode::bad_file, parts...);
}

/// Runs `body`, and puts `label` in front of any failure's message. The arguments that `body` works
/// with come from a file, so `invalid_argument` becomes `bad_file`.
template <class Body>
auto within(const std::string& label, Body body) {
  try {
    return body();
  } catch (const Failure& failure) {
    const StatusCode code = failure.status.code();
    throw Failure{{code == StatusCode::invalid_argument ? StatusCode::bad_file : code,
                   concat(label, ": ", failure.status.message()), failure.status.error_number()}};
  }
}

/// `text` with all but printable ASCII escaped, so that it is safe on a terminal.
std::string escaped(std::string_view text);
/// The same, in quotes and cut short, for a message.
std::string in_quotes(std::string_view text);

// In these, `what` is what an error message calls the value.

Json parse_object(std::string_view text, const char* what);
/// Fails for a string that is not UTF-8.
std::string to_json_text(const Json& value);

const Json& member(const Json& object, const char* key);
const std::string& as_string(const Json& value, const char* what);
std::size_t as_size(const Json& value, const char* what);
std::vector<std::size_t> as_sizes(const Json& value, const char* what);

}  // namespace quantjit::model
