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

/// The names that `for_each_field` visits. Clang 14 cannot run that at compile time on nested
/// structs.
template <class T>
constexpr auto names_of(FieldName name, std::string_view prefix) {
  if constexpr (Described<T>) {
    const auto names_in = [name]<class Member, class Limit>(const Field<T, Member, Limit>& entry) {
      return names_of<Member>(entry.names, name.name);
    };
    return std::apply([&](const auto&... list) { return std::tuple_cat(names_in(list)...); },
                      kFields<T>);
  } else {
    return std::make_tuple(std::pair(prefix, name.name));
  }
}

template <Described Spec>
constexpr bool has_distinct_names() {
  const auto names =
      std::apply([](auto... each) { return std::array{each...}; }, names_of<Spec>({}, ""));
  return std::all_of(names.begin(), names.end(), [&](const auto& name) {
    return std::count(names.begin(), names.end(), name) == 1;
  });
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
