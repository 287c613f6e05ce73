// Updates of live and keyed tables, and deltas. To Python, a live table is a Table for which these
// functions work.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>

#include <list>

#include <quantjit/model_file.h>

#include "bindings.h"
#include "model/access.h"
#include "ref/floats.h"

namespace quantjit::python {
namespace {

Array checked_ids(nb::handle ids, bool are_raw) {
  Array array = Array::input(ids, are_raw ? Role::ids : Role::indices, "ids");
  array.require_dimensions(1, "a vector");
  return array;
}

Array checked_ids(const EmbeddingTable& table, nb::handle ids, const UpdateOptions& options) {
  return checked_ids(ids, options.id_mapping != IdMapping::rows || table.is_keyed());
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
  const Array ids = checked_ids(table, given_ids, options);
  const Array values = Array::input(weights, Role::floats, "weights");
  require_rows(values, "weights", ids, table.spec().dim);
  unlocked(
      [&] { return unwrap(LiveTable::of(table)).update(ids.indices(), values.floats(), options); });
}

void update_packed_rows(const EmbeddingTable& table, nb::handle given_ids, nb::handle packed,
                        const nb::kwargs& keywords) {
  const auto options = options_from<UpdateOptions>(keywords);
  const Array ids = checked_ids(table, given_ids, options);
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

/// Returns `work(NamedTables)`, which runs without the GIL.
template <class Work>
auto with_tables(const nb::dict& tables, const Work& work) {
  std::list<LiveTable> handles;
  NamedTables named;
  for (const auto& [name, table] : tables) {
    named[nb::cast<std::string>(name)] =
        table.is_none()
            ? nullptr
            : &handles.emplace_back(unwrap(LiveTable::of(nb::cast<const EmbeddingTable&>(table))));
  }
  const GilRelease release;
  return work(named);
}

KeyedTable keyed(const EmbeddingTable& table) { return unwrap(KeyedTable::of(table)); }

EmbeddingTable create_keyed(nb::handle given_keys, const EmbeddingTable& rows,
                            const std::optional<EmbeddingTable>& default_row) {
  const Array keys = Array::input(given_keys, Role::ids, "keys");
  keys.require_dimensions(1, "a vector");
  const IndexSpan view = keys.indices();
  KeyedContents contents{std::vector<std::int64_t>(view.size()), rows, default_row};
  for (std::size_t i = 0; i < view.size(); ++i)
    contents.keys[i] = ref::load_index(view.data(), view.type(), i);
  return unlocked([&] { return KeyedTable::create(contents); }).table();
}

void bind_keyed_tables(nb::module_& module) {
  module.def("create_keyed", &create_keyed, nullable("keys"), nb::arg("rows"), nullable("default"));
  module.def(
      "erase",
      [](const EmbeddingTable& table, nb::handle given) {
        const Array keys = checked_ids(given, true);
        unlocked([&] { return keyed(table).erase(keys.indices()); });
      },
      nb::arg("table"), nullable("keys"));
  module.def("count_keys", [](const EmbeddingTable& table) { return keyed(table).size(); });
  module.def("has_key", [](const EmbeddingTable& table, std::int64_t key) {
    return keyed(table).contains(key);
  });
  module.def("keyed_contents", [](const EmbeddingTable& table) {
    const KeyedContents all = unlocked([&] { return keyed(table).contents(); });
    return nb::make_tuple(to_array<std::int64_t>(all.keys, Element::int64), all.rows,
                          all.default_row);
  });
}

void write_update(DeltaWriter& writer, std::string_view table, nb::handle given_ids,
                  nb::handle weights, const nb::kwargs& keywords) {
  UpdateOptions options{.executor = &default_pool()};
  fill_options(keywords, options);
  const Array ids = checked_ids(given_ids, true);
  const Array values = Array::input(weights, Role::floats, "weights");
  require_rows(values, "weights", ids, unwrap(writer.spec(table)).dim);
  unlocked([&] { return writer.update(table, ids.indices(), values.floats(), options); });
}

void bind_delta_writer(nb::module_& module) {
  nb::class_<DeltaWriter>(module, "DeltaWriter")
      .def_static(
          "create",
          [](const ModelFile& base) { return unlocked([&] { return DeltaWriter::create(base); }); })
      .def("update", &write_update, nb::arg("table"), nullable("ids"), nullable("weights"),
           nb::arg("options"))
      .def("erase",
           [](DeltaWriter& self, std::string_view table, nb::handle given) {
             const Array keys = checked_ids(given, true);
             unlocked([&] { return self.erase(table, keys.indices()); });
           })
      .def("update_default",
           [](DeltaWriter& self, std::string_view table, nb::handle given) {
             const Array row = Array::input(given, Role::floats, "weights");
             row.require_dimensions(1, "a vector");
             unwrap(self.update_default(table, row.floats()));
           })
      .def("write", [](DeltaWriter& self, const nb::bytes& path) {
        return unlocked([&, text = path_from(path)] { return self.write(text); });
      });
}

void bind_deltas(nb::module_& module) {
  using model::Delta;
  nb::class_<Delta>(module, "Delta")
      .def("__init__",
           [](Delta* self, const nb::bytes& path) { new (self) Delta(path_from(path)); })
      .def_static("from_bytes",
                  [](const nb::bytes& contents) {
                    const model::Bytes bytes(static_cast<const std::uint8_t*>(contents.data()),
                                             contents.size());
                    return Delta(model::read_checkpoint(bytes, shared_owner(contents), "the delta"),
                                 "the delta");
                  })
      .def_prop_ro("is_whole", [](const Delta& self) { return self.record().whole.has_value(); })
      .def_prop_ro("rest", [](const Delta& self) { return self.record().whole.value().rest; })
      .def_prop_ro("metadata",
                   [](const Delta& self) { return self.record().whole.value().metadata; })
      .def("base_of",
           [](const Delta& self, const std::string& table) { return self.digests_of(table).base; })
      .def("apply", [](const Delta& self, const nb::dict& tables) {
        with_tables(tables, [&](const NamedTables& named) { apply_opened_delta(self, named); });
      });
  module.def("rows_version",
             [](const nb::dict& tables) { return unwrap(with_tables(tables, rows_version)); });
  module.def("restore", [](const ModelFile& file, const nb::dict& tables) {
    unwrap(with_tables(tables, [&](const NamedTables& named) { return file.restore(named); }));
  });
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
  bind_keyed_tables(module);
  bind_deltas(module);
  bind_delta_writer(module);
}

}  // namespace quantjit::python
