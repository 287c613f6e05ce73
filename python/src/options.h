// Converts between Python values and the fields of option structs. The names, spellings and limits
// all come from the descriptions in base/options.h, so a new option needs no code here.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string_view.h>

#include <limits>

#include "base/checks.h"

namespace quantjit::python {

namespace nb = nanobind;

// In all of these, `keyword` is what an error message calls the value.

[[noreturn]] void fail_for_type(nb::handle value, std::string_view keyword, const char* expected);
/// Takes whatever has `__index__`, such as NumPy's integers, but not a bool.
nb::object integer_from(nb::handle value, std::string_view keyword);
double real_from(nb::handle value, std::string_view keyword);

template <class Enum>
Enum enumerator_from(nb::handle value, std::string_view keyword) {
  if (!nb::isinstance<nb::str>(value)) fail_for_type(value, keyword, "a string");
  std::string_view text;
  if (nb::try_cast(value, text)) {
    if (const std::optional<Enum> found = find_enumerator<Enum>(text)) return *found;
  }
  fail(StatusCode::invalid_argument, keyword, " is ", nb::repr(value).c_str(),
       ", but must be one of ", comma_list(kSpellings<Enum>));
}

/// A Python integer has any size, so it may not even fit in `T`.
template <class T, class Limit>
T fitting_integer_from(nb::handle value, std::string_view keyword, const Limit& limit) {
  const nb::object integer = integer_from(value, keyword);
  if (T number = 0; nb::try_cast(integer, number)) return number;
  Between<T> range{std::numeric_limits<T>::min(), std::numeric_limits<T>::max()};
  if constexpr (std::is_same_v<Limit, Between<T>>) range = limit;
  fail(StatusCode::invalid_argument, keyword, " is ", nb::repr(integer).c_str(), ", outside [",
       range.low, ", ", range.high, "]");
}

/// Raises TypeError for a value of the wrong type, and ValueError for one outside `limit`.
template <PlainValue T, class Limit>
T value_from(nb::handle value, std::string_view keyword, const Limit& limit) {
  if constexpr (kIsOptional<T>) {
    return value.is_none() ? T() : value_from<typename T::value_type>(value, keyword, limit);
  } else if constexpr (std::is_enum_v<T>) {
    return enumerator_from<T>(value, keyword);
  } else {
    T number = 0;
    if constexpr (std::is_floating_point_v<T>) {
      number = static_cast<T>(real_from(value, keyword));
    } else {
      number = fitting_integer_from<T>(value, keyword, limit);
    }
    validate_field({keyword}, number, limit);
    return number;
  }
}

/// An enumerator becomes its spelling. A pointer or a span becomes None.
template <class T>
nb::object to_python(const T& value) {
  if constexpr (!PlainValue<T>) {
    return nb::none();
  } else if constexpr (kIsOptional<T>) {
    return value ? to_python(*value) : nb::none();
  } else if constexpr (std::is_enum_v<T>) {
    return nb::cast(spelling(value));
  } else {
    return nb::cast(value);
  }
}

/// Calls `visit(value, limit)` for the field that is called `name`, and returns false if there is
/// none.
template <Described Struct, class Visit>
bool visit_named_field(Struct& object, std::string_view name, const Visit& visit) {
  bool found = false;
  for_each_field(object, [&]<class T>(const FieldName& field, T& value, const auto& /*default*/,
                                      const auto& limit) {
    if constexpr (PlainValue<std::remove_const_t<T>>) {
      if (!field.is_called(name)) return;
      visit(value, limit);
      found = true;
    }
  });
  return found;
}

/// Sets each field that `keywords` names, in whichever of the structs has it.
template <Described... Structs>
void fill_options(const nb::dict& keywords, Structs&... structs) {
  for (const auto& item : keywords) {
    const auto keyword = nb::cast<std::string_view>(item.first);
    const auto assign = [&]<class T>(T& value, const auto& limit) {
      value = value_from<T>(item.second, keyword, limit);
    };
    const bool found = (visit_named_field(structs, keyword, assign) || ...);
    require(found, "there is no option ", keyword);
  }
}

/// A field that `keywords` does not name keeps its default.
template <Described Options>
Options options_from(const nb::dict& keywords) {
  Options options;
  fill_options(keywords, options);
  return options;
}

template <Described Options>
nb::object option_value(const Options& options, std::string_view name) {
  nb::object result;
  const auto convert = [&](const auto& value, const auto& /*limit*/) { result = to_python(value); };
  require(visit_named_field(options, name, convert), "there is no option ", name);
  return result;
}

}  // namespace quantjit::python
