#include "options.h"

#include "bindings.h"

namespace quantjit::python {
namespace {

/// Empty unless `T` is an enum or an optional one.
template <class T>
std::vector<std::string_view> spellings_of() {
  if constexpr (kIsOptional<T>) {
    return spellings_of<typename T::value_type>();
  } else if constexpr (std::is_enum_v<T>) {
    return {kSpellings<T>.begin(), kSpellings<T>.end()};
  } else {
    return {};
  }
}

/// Maps the name of each field to its default and its spellings.
template <Described Options>
nb::dict description_of() {
  nb::dict description;
  const Options defaults;
  for_each_field(defaults, [&]<class T>(const FieldName& field, const T& value, const auto&...) {
    description[field.text().c_str()] = nb::make_tuple(to_python(value), spellings_of<T>());
  });
  return description;
}

nb::dict all_descriptions() {
  nb::dict structs;
  structs["TableSpec"] = description_of<TableSpec>();
  structs["QuantizeOptions"] = description_of<QuantizeOptions>();
  structs["DequantizeOptions"] = description_of<DequantizeOptions>();
  structs["EmbeddingBagOptions"] = description_of<EmbeddingBagOptions>();
  structs["UpdateOptions"] = description_of<UpdateOptions>();
  structs["TopKOptions"] = description_of<TopKOptions>();
  structs["LinearOptions"] = description_of<LinearOptions>();
  structs["DotInteractionOptions"] = description_of<DotInteractionOptions>();
  structs["Conv2dOptions"] = description_of<Conv2dOptions>();
  structs["BatchNormOptions"] = description_of<BatchNormOptions>();
  structs["LoadOptions"] = description_of<LoadOptions>();
  return structs;
}

}  // namespace

void fail_for_type(nb::handle value, std::string_view keyword, const char* expected) {
  const nb::str type(nb::getattr(value.type(), "__name__"));
  throw nb::type_error(concat(keyword, " must be ", expected, ", not ", type.c_str()).c_str());
}

nb::object integer_from(nb::handle value, std::string_view keyword) {
  if (PyBool_Check(value.ptr()) || PyIndex_Check(value.ptr()) == 0)
    fail_for_type(value, keyword, "an integer");
  PyObject* integer = PyNumber_Index(value.ptr());
  if (integer == nullptr) throw nb::python_error();
  return nb::steal(integer);
}

double real_from(nb::handle value, std::string_view keyword) {
  if (!PyFloat_Check(value.ptr()) &&
      !nb::isinstance(value, nb::module_::import_("numbers").attr("Real"))) {
    fail_for_type(value, keyword, "a number");
  }
  return static_cast<double>(nb::float_(value));
}

void bind_descriptions(nb::module_& module) {
  // test/python/test_options.py compares the public signatures with these.
  module.def("descriptions", &all_descriptions);
  module.def("entry_kinds", &spellings_of<EntryKind>);
}

}  // namespace quantjit::python
