// How enums and option structs are described. One description names each member, and gives its
// limits; the struct's own initializers are the defaults. Validation, model files, the Python
// binding and the keys of the kernel cache all work from it, so they cannot drift apart.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

namespace quantjit {

// Enums.

/// An enum's names, in the order of its enumerators. Each enum specializes this.
template <class Enum>
inline constexpr auto kSpellings = nullptr;

template <class... Names>
constexpr auto spelled(Names... names) {
  return std::array<std::string_view, sizeof...(Names)>{names...};
}

template <class Enum>
constexpr bool is_enumerator(Enum value) {
  return static_cast<std::size_t>(value) < kSpellings<Enum>.size();
}

template <class Enum>
constexpr std::string_view spelling(Enum value) {
  return is_enumerator(value) ? kSpellings<Enum>[static_cast<std::size_t>(value)] : "unknown";
}

template <class Enum>
constexpr std::optional<Enum> find_enumerator(std::string_view name) {
  const auto found = std::find(kSpellings<Enum>.begin(), kSpellings<Enum>.end(), name);
  if (found == kSpellings<Enum>.end()) return std::nullopt;
  return static_cast<Enum>(found - kSpellings<Enum>.begin());
}

/// All enumerators, for code that must handle each of them.
template <class Enum>
constexpr auto enumerators() {
  std::array<Enum, kSpellings<Enum>.size()> values{};
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<Enum>(i);
  return values;
}

// The limits of a number. An enum needs none, since its spellings say which values exist.

struct NoLimit {};

/// Both ends are included.
template <class T>
struct Between {
  T low;
  T high;
};

template <std::size_t kCount>
struct OneOf {
  std::array<std::size_t, kCount> values;
};

// Structs.

/// What a member is called, and whether it may be left out.
struct FieldName {
  std::string text() const { return std::string(prefix).append(name); }
  /// Whether `text()` equals `other`. It allocates nothing.
  bool is_called(std::string_view other) const {
    return other.starts_with(prefix) && other.substr(prefix.size()) == name;
  }
  bool is_stored() const { return !file_key.empty(); }
  std::string key() const { return std::string(prefix).append(file_key); }

  std::string_view name = {};
  std::string_view file_key = name;
  std::string_view label = name;  ///< For error messages.
  std::string_view prefix = {};   ///< Added to all three by the struct around this member's.
  bool is_required = false;
};

/// One member of a struct. If the member is a described struct itself, its name is a prefix for the
/// names of that struct's members: "out_" and "type" make "out_type".
template <class Struct, class T, class Limit>
struct Field {
  /// For a member that released model files know by another name.
  constexpr Field stored_as(std::string_view key) const {
    Field copy = *this;
    copy.names.file_key = key;
    return copy;
  }
  /// For a member that belongs to the process, such as a pointer or the instruction set.
  constexpr Field not_stored() const { return stored_as(""); }
  /// For a member whose name alone would make an unclear message.
  constexpr Field called(std::string_view label) const {
    Field copy = *this;
    copy.names.label = label;
    return copy;
  }
  /// For a size that has no useful default, so a model file must give it.
  constexpr Field required() const {
    Field copy = *this;
    copy.names.is_required = true;
    return copy;
  }

  FieldName names;
  T Struct::*member;
  Limit limit;
};

template <class Struct, class T, class Limit = NoLimit>
constexpr Field<Struct, T, Limit> field(std::string_view name, T Struct::*member,
                                        Limit limit = {}) {
  return {{name}, member, limit};
}

/// A tuple of a struct's fields. Each struct specializes this.
template <class Struct>
inline constexpr auto kFields = nullptr;

template <class T>
concept Described = !std::is_null_pointer_v<decltype(kFields<std::remove_const_t<T>>)>;

template <class T>
inline constexpr bool kIsOptional = false;
template <class T>
inline constexpr bool kIsOptional<std::optional<T>> = true;

/// A number, an enum or an optional one: what can be written down, unlike a pointer or a span.
template <class T>
concept PlainValue = std::is_arithmetic_v<T> || std::is_enum_v<T> || kIsOptional<T>;

namespace detail {

struct AnyMember {
  template <class T>
  operator T() const;
};

/// Counts an aggregate's members, by finding the most initializers that it accepts.
template <class Struct, class... Initializers>
constexpr std::size_t member_count() {
  if constexpr (requires { Struct{Initializers{}..., AnyMember{}}; }) {
    return member_count<Struct, Initializers..., AnyMember>();
  } else {
    return sizeof...(Initializers);
  }
}

}  // namespace detail

/// The value for a specialization of `kFields`. It does not compile if a member is left out.
template <class Struct, class... Types, class... Limits>
constexpr auto fields(Field<Struct, Types, Limits>... list) {
  static_assert(sizeof...(list) == detail::member_count<Struct>(),
                "the description must have one field for each member of the struct");
  return std::tuple(list...);
}

/// Calls `visit(FieldName, value, default value, limit)` for each member of `object`, and for the
/// members of nested structs in place of those structs. A nested struct's limit applies to each of
/// its members that has none, and if it is required, so are they. Where prefixes are nested, the
/// innermost one counts.
template <Described Struct, class Visit, class OuterLimit = NoLimit>
constexpr void for_each_field(Struct& object, const Visit& visit, const FieldName& parent = {},
                              const std::remove_const_t<Struct>& defaults = {},
                              OuterLimit outer = {}) {
  const auto visit_field = [&]<class S, class T, class Limit>(const Field<S, T, Limit>& entry) {
    auto& value = object.*entry.member;
    const T& default_value = defaults.*entry.member;
    FieldName names = entry.names;
    names.prefix = parent.name;
    names.is_required = names.is_required || parent.is_required;
    if constexpr (Described<T>) {
      for_each_field(value, visit, names, default_value, entry.limit);
    } else if constexpr (std::is_same_v<Limit, NoLimit>) {
      visit(names, value, default_value, outer);
    } else {
      visit(names, value, default_value, entry.limit);
    }
  };
  std::apply([&](const auto&... list) { (visit_field(list), ...); },
             kFields<std::remove_const_t<Struct>>);
}

}  // namespace quantjit
