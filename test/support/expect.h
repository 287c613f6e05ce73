// Assertions on statuses and on bits.
#pragma once

#include <gtest/gtest.h>

#include <stdexcept>
#include <string_view>
#include <vector>

#include <quantjit/isa.h>
#include <quantjit/status.h>
#include <quantjit/types.h>

namespace quantjit {

// NOLINTNEXTLINE(readability-identifier-naming): GoogleTest's name
inline void PrintTo(Isa isa, std::ostream* out) { *out << isa_name(isa); }

}  // namespace quantjit

namespace quantjit::test {

/// Returns the value, or ends the test with the message of the error.
template <class T>
T must(Result<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().message());
  return *std::move(result);
}

inline void must(const Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

/// The status has this code, and its message contains `words`.
testing::AssertionResult fails_with(const Status& status, std::string_view words,
                                    StatusCode code = StatusCode::invalid_argument);

template <class T>
testing::AssertionResult fails_with(const Result<T>& result, std::string_view words,
                                    StatusCode code = StatusCode::invalid_argument) {
  return fails_with(result.status(), words, code);
}

/// Equal bit for bit, except for the sign and payload of NaNs.
testing::AssertionResult same_bits(ConstFloatSpan actual, ConstFloatSpan expected);

std::vector<float> to_floats(ConstFloatSpan values);

/// ||actual - exact|| / ||exact||
double relative_error(const std::vector<float>& actual, const std::vector<double>& exact);

}  // namespace quantjit::test
