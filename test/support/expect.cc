#include "support/expect.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "ref/floats.h"

namespace quantjit::test {

testing::AssertionResult fails_with(const Status& status, std::string_view words, StatusCode code) {
  if (status.code() == code && status.message().find(words) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "code " << static_cast<int>(status.code()) << ", message '" << status.message() << "'";
}

std::vector<float> to_floats(ConstFloatSpan values) {
  std::vector<float> floats(values.size());
  for (std::size_t i = 0; i < floats.size(); ++i) {
    floats[i] = ref::load_float(values.data(), values.type(), i);
  }
  return floats;
}

testing::AssertionResult same_bits(ConstFloatSpan actual, ConstFloatSpan expected) {
  if (actual.size() != expected.size() || actual.type() != expected.type()) {
    return testing::AssertionFailure() << "the sizes or types differ";
  }
  if (actual.empty() || std::memcmp(actual.data(), expected.data(), actual.size_bytes()) == 0) {
    return testing::AssertionSuccess();
  }
  const std::vector<float> a = to_floats(actual);
  const std::vector<float> b = to_floats(expected);
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (std::isnan(a[i]) && std::isnan(b[i])) continue;
    if (std::bit_cast<std::uint32_t>(a[i]) != std::bit_cast<std::uint32_t>(b[i])) {
      return testing::AssertionFailure() << "element " << i << " is " << a[i] << ", not " << b[i];
    }
  }
  return testing::AssertionSuccess();
}

double relative_error(const std::vector<float>& actual, const std::vector<double>& exact) {
  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < exact.size(); ++i) {
    error += (actual.at(i) - exact[i]) * (actual[i] - exact[i]);
    norm += exact[i] * exact[i];
  }
  return std::sqrt(error / norm);
}

}  // namespace quantjit::test
