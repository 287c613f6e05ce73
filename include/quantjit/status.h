// Errors are values: the library never aborts, prints or throws.
#pragma once

#include <optional>
#include <string>
#include <utility>

namespace quantjit {

enum class StatusCode {
  ok,
  invalid_argument,  ///< A bad option, shape, offset or value, or a short buffer.
  bad_index,         ///< A lookup outside its table.
  unsupported,       ///< This CPU or process cannot do what was asked.
  out_of_memory,
  internal,  ///< A fault in quantjit itself.
  io_error,
  bad_file,  ///< Truncated, inconsistent, too new, or no model file at all.
};

/// Success, or a code and a message that names the cause.
class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(StatusCode code, std::string message, int error_number = 0)
      : code_(code), error_number_(error_number), message_(std::move(message)) {}

  bool ok() const { return code_ == StatusCode::ok; }
  StatusCode code() const { return code_; }
  const std::string& message() const { return message_; }
  /// The `errno` of the system call that failed, or 0 if the cause is another.
  int error_number() const { return error_number_; }

 private:
  StatusCode code_ = StatusCode::ok;
  int error_number_ = 0;
  std::string message_;
};

/// A value, or the reason why there is none. Dereference it only when `ok()`.
template <class T>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(std::move(value)) {}
  Result(Status error) : status_(std::move(error)) {}

  bool ok() const { return value_.has_value(); }
  const Status& status() const { return status_; }

  const T& operator*() const& { return *value_; }
  T operator*() && { return *std::move(value_); }
  const T* operator->() const { return &*value_; }

 private:
  std::optional<T> value_;
  Status status_;
};

}  // namespace quantjit
