#include "base/error.h"

#include <array>
#include <charconv>

namespace quantjit {

std::string to_text(double value) {
  std::array<char, 32> text{};
  const auto result =
      std::to_chars(text.data(), text.data() + text.size(), value, std::chars_format::general, 6);
  return {text.data(), result.ptr};
}

Status current_failure() noexcept {
  try {
    try {
      throw;
    } catch (Failure& failure) {
      return std::move(failure.status);
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::length_error&) {
      throw;
    } catch (const std::exception& error) {
      return {StatusCode::internal, error.what()};
    } catch (...) {
      return {StatusCode::internal, "an unknown exception, perhaps from the executor"};
    }
  } catch (...) {
    // Short enough for std::string to hold without allocating.
    return {StatusCode::out_of_memory, "out of memory"};
  }
}

}  // namespace quantjit
