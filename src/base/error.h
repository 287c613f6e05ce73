// Inside the library a failure is an exception; `guarded` turns it into a Status at the API.
#pragma once

#include <exception>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include <quantjit/status.h>

namespace quantjit {

struct Failure {
  Status status;
};

/// Six significant digits, for messages.
std::string to_text(double value);

/// Joins strings and numbers.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  const auto append = [&text]<class Part>(const Part& part) {
    if constexpr (std::is_floating_point_v<Part>) {
      text += to_text(part);
    } else if constexpr (std::is_integral_v<Part>) {
      text += std::to_string(part);
    } else {
      text += part;
    }
  };
  (append(parts), ...);
  return text;
}

// The parts come by value so that a check that passes need not spill them to memory.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(StatusCode code, Parts... parts) {
  throw Failure{Status(code, concat(parts...))};
}

/// Checks an argument. The message is built only on failure.
template <class... Parts>
[[gnu::always_inline]] inline void require(bool condition, const Parts&... parts) {
  if (!condition) [[unlikely]] {
    fail(StatusCode::invalid_argument, parts...);
  }
}

/// The Status for the exception being handled.
Status current_failure() noexcept;

/// Runs `body`, and returns a Status if it returns nothing, or else a Result.
template <class Body>
auto guarded(const Body& body) noexcept {
  using Value = decltype(body());
  using Outcome = std::conditional_t<std::is_void_v<Value>, Status, Result<Value>>;
  try {
    if constexpr (std::is_void_v<Value>) {
      body();
      return Outcome();
    } else {
      return Outcome(body());
    }
  } catch (...) {
    return Outcome(current_failure());
  }
}

/// The inverse of `guarded`, for library code that calls the public API.
inline void unwrap(Status status) {
  if (!status.ok()) throw Failure{std::move(status)};
}

template <class T>
T unwrap(Result<T> result) {
  unwrap(result.status());
  return *std::move(result);
}

}  // namespace quantjit
