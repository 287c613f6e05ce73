// Updates of live tables. To Python, a live table is a Table for which these functions work.
#include <nanobind/stl/map.h>

#include <list>

#include <quantjit/model_file.h>

#include "bindings.h"
#include "model/access.h"

namespace quantjit::python {
namespace {

Array checked_ids(nb::handle ids, const UpdateOptions& options) {
  Array array =
      Array::input(ids, options.id_mapping == IdMapping::modulo ? Role::ids : Role::indices, "ids");
  array.require_dimensions(1, "a vector");
  return array;
}

void require_rows(const Array& rows, const char* name, const Array& ids, std::size_t width) {
  const std::array shape = {ids.shape()[0], width};
  require(
      std::ranges::equal(rows.shape(), shape) || (shape[0] == 0 && product_of(rows.shape()) == 0),
      name, " has the shape ", shape_text(rows.shape()), ", not ", shape_text(shape));
}

// The pool is not the interruptible one, whose skipped tasks would leave rows unquantized.
void update_rows(const EmbeddingTable& table, nb::handle given_ids, nb::handle weights,
                 const nb::kwargs& keywords) {
  UpdateOptions options{.executor = &default_pool()};
  fill_options(keywords, options);
  const Array ids = checked_ids(given_ids, options);
  const Array values = Array::input(weights, Role::floats, "weights");
  require_rows(values, "weights", ids, table.spec().dim);
  unlocked(
      [&] { return unwrap(LiveTable::of(table)).update(ids.indices(), values.floats(), options); });
}

void update_packed_rows(const EmbeddingTable& table, nb::handle given_ids, nb::handle packed,
                        const nb::kwargs& keywords) {
  const auto options = options_from<UpdateOptions>(keywords);
  const Array ids = checked_ids(given_ids, options);
  const Array rows = Array::in_place(packed, "packed");
  require(rows.element() == Element::uint8, "packed must hold bytes");
  rows.require_dimensions(2, "(rows, bytes)");
  const ref::RowGeometry row = ref::geometry_of(table.spec());
  require_rows(rows, "packed", ids, rows.shape()[1] == row.stride ? row.stride : row.row_bytes);
  unlocked([&] {
    return unwrap(LiveTable::of(table))
        .update_packed(ids.indices(), rows.span<const std::uint8_t>(), options);
  });
}

void apply_delta_to(const model::Delta& delta, const nb::dict& tables) {
  std::list<LiveTable> handles;
  std::map<std::string, const LiveTable*> named;
  for (const auto& [name, table] : tables) {
    named[nb::cast<std::string>(name)] =
        table.is_none()
            ? nullptr
            : &handles.emplace_back(unwrap(LiveTable::of(nb::cast<const EmbeddingTable&>(table))));
  }
  const GilRelease release;
  apply_opened_delta(delta, named);
}

}  // namespace

void bind_live_tables(nb::module_& module) {
  module.def("live_copy", [](const EmbeddingTable& table) {
    return unlocked([&] { return LiveTable::create(table); }).table();
  });
  module.def("update", &update_rows, nb::arg("table"), nullable("ids"), nullable("weights"),
             nb::arg("options"));
  module.def("update_packed", &update_packed_rows, nb::arg("table"), nullable("ids"),
             nb::arg("packed"), nb::arg("options"));
  using model::Delta;
  nb::class_<Delta>(module, "Delta")
      .def("__init__",
           [](Delta* self, const nb::bytes& path) { new (self) Delta(path_from(path)); })
      .def_prop_ro("rest", [](const Delta& self) { return self.record().rest; })
      .def_prop_ro("metadata", [](const Delta& self) { return self.record().metadata; })
      .def("base_of",
           [](const Delta& self, const std::string& table) { return self.digests_of(table).base; })
      .def("apply", &apply_delta_to);
}

}  // namespace quantjit::python
