#include "selftest/battery.h"

#include <array>
#include <cmath>
#include <limits>

#include "base/checks.h"
#include "ref/floats.h"

namespace quantjit::tool {

void Digest::add_bytes(std::span<const std::byte> bytes) {
  for (const std::byte byte : bytes)
    value_ = (value_ ^ static_cast<std::uint64_t>(byte)) * 0x100000001b3;
}

void Digest::add(ConstFloatSpan values) {
  const ref::SourceRow row{values.data(), values.type(), values.size()};
  for (std::size_t i = 0; i < values.size(); ++i) add(std::array<double, 1>{row[i]});
}

void Digest::add(std::span<const double> values) {
  for (const double value : values) {
    const double canonical = std::isnan(value) ? std::numeric_limits<double>::quiet_NaN() : value;
    add_bytes(std::as_bytes(std::span(&canonical, 1)));
  }
}

// The upper half of Knuth's linear congruential generator for MMIX.
std::size_t Inputs::below(std::size_t count) {
  state_ = state_ * 6364136223846793005U + 1442695040888963407U;
  return (state_ >> 32) * count >> 32;
}

std::vector<float> Inputs::floats(std::size_t count) {
  std::vector<float> values(count);
  for (float& value : values) {
    const auto size = static_cast<float>(below(1U << 24));
    const auto divisor = static_cast<float>(1U << (24 + below(5)));
    value = (below(2) == 0 ? size : -size) / divisor;
  }
  return values;
}

Tensor::Tensor(std::span<const float> values, FloatType type) : Tensor(values.size(), type) {
  for (std::size_t i = 0; i < values.size(); ++i)
    ref::store_output(words_.data(), {type}, i, values[i]);
}

void Trial::require_isa(const Status& status, Isa planned) const {
  unwrap(status);
  if (planned != isa) fail(StatusCode::internal, "the plan fell back to ", isa_name(planned));
}

std::span<const NamedOutput> output_formats() {
  static constexpr std::array<NamedOutput, 4> kFormats = {
      {{"float32", {FloatType::float32}},
       {"float16", {FloatType::float16}},
       {"bfloat16", {FloatType::bfloat16}},
       {"scaled float16", {FloatType::float16, 16, Overflow::saturate}}}};
  static_assert(
      covers_all<FloatType>(kFormats, [](const NamedOutput& named) { return named.format.type; }));
  return kFormats;
}

}  // namespace quantjit::tool
