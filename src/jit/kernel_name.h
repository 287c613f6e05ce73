// Derives a kernel's name from the description of its spec. The name is the key in the cache, and
// the file name in a dump.
#pragma once

#include <array>
#include <bit>
#include <charconv>
#include <cstdint>
#include <string>

#include "base/error.h"
#include "base/options.h"

namespace quantjit::jit {

/// Unlike `==`, this tells -0 from +0, which clamp differently.
template <class T>
bool is_identical(const T& a, const T& b) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<std::uint32_t>(a) == std::bit_cast<std::uint32_t>(b);
  } else {
    return a == b;
  }
}

/// Different values of one type never give the same text.
template <class T>
std::string exact_text(const T& value) {
  if constexpr (kIsOptional<T>) {
    return value ? exact_text(*value) : "unset";
  } else if constexpr (std::is_enum_v<T>) {
    return std::string(spelling(value));
  } else if constexpr (std::is_pointer_v<T>) {
    return std::string(value->name());
  } else if constexpr (std::is_floating_point_v<T>) {
    std::array<char, 32> text{};
    return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
  } else {
    return std::to_string(value);
  }
}

template <Described Spec>
constexpr bool has_distinct_names() {
  const Spec spec{};
  std::size_t pairs = 0;
  std::size_t count = 0;
  for_each_field(spec, [&](const FieldName& a, const auto&...) {
    ++count;
    for_each_field(spec, [&](const FieldName& b, const auto&...) {
      if (a.prefix == b.prefix && a.name == b.name) ++pairs;
    });
  });
  return pairs == count;
}

/// Lists the fields that differ from their defaults, as in "lookup-dim=64-mode=mean".
template <Described Spec>
std::string kernel_name(std::string_view kind, const Spec& spec) {
  static_assert(has_distinct_names<Spec>(), "two different specs could get the same name");
  std::string name(kind);
  for_each_field(spec, [&](const FieldName& field, const auto& value, const auto& default_value,
                           const auto& /*limit*/) {
    if (is_identical(value, default_value)) return;
    name.append("-").append(field.prefix).append(field.name).append("=").append(exact_text(value));
  });
  return name;
}

}  // namespace quantjit::jit
