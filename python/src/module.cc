#include <quantjit/c_api.h>

#include "bindings.h"

namespace quantjit::python {
namespace {

PyObject* exception_type(StatusCode code) {
  switch (code) {
    case StatusCode::bad_index: return PyExc_IndexError;
    case StatusCode::out_of_memory: return PyExc_MemoryError;
    case StatusCode::io_error: return PyExc_OSError;
    case StatusCode::internal: return PyExc_RuntimeError;
    default: return PyExc_ValueError;
  }
}

void translate_failure(const std::exception_ptr& error, void* /*payload*/) {
  try {
    std::rethrow_exception(error);
  } catch (const Failure& failure) {
    // A path in the message need not be UTF-8.
    const nb::object message =
        nb::steal(PyUnicode_DecodeFSDefault(failure.status.message().c_str()));
    if (!message) return;
    // Given an errno, OSError turns itself into the subclass that fits, such as PermissionError.
    const bool has_errno =
        failure.status.code() == StatusCode::io_error && failure.status.error_number() != 0;
    const nb::object arguments =
        has_errno ? nb::make_tuple(failure.status.error_number(), message) : message;
    PyErr_SetObject(exception_type(failure.status.code()), arguments.ptr());
  }
}

void bind_runtime(nb::module_& module) {
  module.attr("version") = qj_version();
  module.def("available_isas", [] {
    std::vector<std::string_view> names;
    for (const Isa isa : available_isas()) names.push_back(isa_name(isa));
    return names;
  });
  module.def("set_num_threads", [](std::size_t count) { unwrap(set_num_threads(count)); });
  module.def("num_threads", &num_threads);
  module.def(
      "borrow", [](nb::handle value) { return borrow_as_numpy(value); }, nullable("value"));
}

}  // namespace
}  // namespace quantjit::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace quantjit::python;
  import_numpy();
  // Daemon threads and other libraries' caches may still hold plans at exit, which is not a leak.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_failure);
  bind_runtime(module);
  bind_devices(module);
  bind_collector(module);
  bind_descriptions(module);
  bind_tables(module);
  bind_live_tables(module);
  bind_lookups(module);
  bind_linear(module);
  bind_top_k(module);
  bind_interaction(module);
  bind_batch_norm(module);
  bind_conv2d(module);
  bind_model_files(module);
}
