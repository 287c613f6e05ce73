#include <quantjit/embedding_table.h>

#include "bindings.h"

namespace quantjit::python {
namespace {

EmbeddingTable quantize_table(nb::handle weight, int format, int layout, int range, IsaName isa) {
  const Array values = Array::input(weight, Role::floats, "weight");
  values.require_dimensions(2, "(rows, dim)");
  const TableSpec spec{values.shape()[0], values.shape()[1], RowFormat{format}, RowLayout{layout}};
  const QuantizeOptions options{RangeMethod{range}, &default_pool(), isa_from(isa)};
  return unlocked([&] { return EmbeddingTable::quantize(values.floats(), spec, options); });
}

EmbeddingTable borrow_table(nb::handle packed, std::size_t dim, int format, int layout) {
  const Array rows = Array::in_place(packed, "packed", Rows::strided);
  rows.require_dimensions(2, "(rows, bytes)");
  require(rows.element() == Element::uint8, "packed must hold bytes");
  const std::size_t width = rows.shape()[1];
  const TableSpec spec{rows.shape()[0], dim, RowFormat{format}, RowLayout{layout},
                       rows.row_stride() != 0 ? rows.row_stride() : width};
  const std::size_t needed = unwrap(packed_size({1, dim, spec.format, spec.layout}));
  // In PyTorch's layout a wrong dim would have the scale read from among the codes.
  require(spec.layout == RowLayout::tbe ? width >= needed : width == needed, "packed has rows of ",
          width, " bytes, but dim ", dim, " needs ", needed);
  const std::shared_ptr<PyObject> owner(rows.object().inc_ref().ptr(), [](PyObject* array) {
    const nb::gil_scoped_acquire lock;
    Py_DECREF(array);
  });
  return unwrap(EmbeddingTable::from_packed(rows.span<const std::uint8_t>(), spec, owner));
}

nb::object packed_rows(nb::handle_t<EmbeddingTable> self) {
  const auto& table = nb::cast<const EmbeddingTable&>(self);
  const std::size_t rows = table.spec().rows;
  const std::size_t stride = table.spec().row_stride;
  // The last row may lack its padding.
  const std::size_t width = rows == 0 ? stride : table.packed().size() - (rows - 1) * stride;
  return Array::of_bytes(table.packed().data(), rows, width, stride, self);
}

nb::object dequantize_table(const EmbeddingTable& table, int type, IsaName isa) {
  const Array out = Array::output(nb::none(), std::array{table.spec().rows, table.spec().dim},
                                  element_of(FloatType{type}));
  const DequantizeOptions options{&default_pool(), isa_from(isa)};
  unlocked([&] { return table.dequantize(out.floats(), options); });
  return out.object();
}

}  // namespace

void bind_tables(nb::module_& module) {
  using Table = EmbeddingTable;
  nb::class_<Table>(module, "Table")
      .def_static("quantize", &quantize_table, nullable("weight"), nb::arg("format"),
                  nb::arg("layout"), nb::arg("range"), nullable("isa"))
      .def_static("from_packed", &borrow_table)
      .def("dequantize", &dequantize_table, nb::arg("type"), nullable("isa"))
      .def("clone", [](const Table& table) { return unlocked([&] { return table.clone(); }); })
      .def_prop_ro("packed", &packed_rows)
      .def_prop_ro("rows", [](const Table& table) { return table.spec().rows; })
      .def_prop_ro("dim", [](const Table& table) { return table.spec().dim; })
      .def_prop_ro("format",
                   [](const Table& table) { return static_cast<int>(table.spec().format); })
      .def_prop_ro("layout",
                   [](const Table& table) { return static_cast<int>(table.spec().layout); });
}

}  // namespace quantjit::python
