#include <quantjit/embedding_table.h>

#include "bindings.h"
#include "rows/access.h"

namespace quantjit::python {
namespace {

/// The size of an unpadded row of `dim` values, in the spec's format and layout.
std::size_t row_size(const TableSpec& spec, std::size_t dim) {
  return unwrap(packed_size({1, dim, spec.format, spec.layout}));
}

/// In PyTorch's layout a row's width gives its dim, so `from_packed` would take padding for values.
/// This cuts off the last row's padding there, which makes `packed_rows` leave out every row's.
EmbeddingTable with_padding_hidden(const EmbeddingTable& table) {
  TableSpec spec = table.spec();
  const std::size_t padding = spec.row_stride - row_size(spec, spec.dim);
  if (padding == 0 || spec.layout == RowLayout::tbe) return table;
  std::span<const std::uint8_t> bytes = table.packed();
  if (spec.rows == 0) {
    spec.row_stride -= padding;
  } else {
    bytes = bytes.first(bytes.size() - padding);
  }
  return unwrap(EmbeddingTable::from_packed(bytes, spec, std::make_shared<EmbeddingTable>(table)));
}

EmbeddingTable quantize_table(nb::handle weight, const nb::kwargs& keywords) {
  TableSpec spec;
  InterruptiblePool pool;
  QuantizeOptions options{.executor = &pool};
  fill_options(keywords, spec, options);
  const Array values = Array::input(weight, Role::floats, "weight");
  values.require_dimensions(2, "(rows, dim)");
  spec.rows = values.shape()[0];
  spec.dim = values.shape()[1];
  return with_padding_hidden(
      pool.run([&] { return EmbeddingTable::quantize(values.floats(), spec, options); }));
}

/// The copy's `packed` shows padding only if the original's does.
EmbeddingTable clone_table(const EmbeddingTable& table) {
  const EmbeddingTable copy = unlocked([&] { return table.clone(); });
  return !table.is_live() && copy.packed().size() == table.packed().size()
             ? copy
             : with_padding_hidden(copy);
}

EmbeddingTable move_table(const EmbeddingTable& table, const nb::kwargs& keywords) {
  const Device device = device_from(keywords);
  if (device.is_cpu() && !table.device().is_cpu()) return clone_table(table);
  return unlocked([&] { return table.to(device); });
}

/// The most values that fit in a row of `width` bytes.
std::size_t infer_dim(const TableSpec& spec, std::size_t width) {
  require(spec.layout != RowLayout::tbe, "the tbe layout needs dim, as its rows may be padded");
  // Eight more values take as many more bytes as one value has bits. Every format can hold 64.
  const std::size_t bits = row_size(spec, 72) - row_size(spec, 64);
  const std::size_t scale_and_bias = row_size(spec, 64) - 8 * bits;
  require(width > scale_and_bias, "packed has rows of ", width, " bytes, which is too few for ",
          spelling(spec.format));
  return (width - scale_and_bias) * 8 / bits;
}

EmbeddingTable borrow_table(nb::handle packed, const nb::dict& place, const nb::kwargs& keywords) {
  auto spec = options_from<TableSpec>(keywords);
  const Device device = device_from(place);
  const Array rows = Array::in_place(packed, "packed", Rows::strided, device);
  rows.require_dimensions(2, "(rows, bytes)");
  require(rows.element() == Element::uint8, "packed must hold bytes");
  const std::size_t width = rows.shape()[1];
  spec.rows = rows.shape()[0];
  spec.row_stride = rows.row_stride() != 0 ? rows.row_stride() : width;
  if (!keywords.contains("dim")) spec.dim = infer_dim(spec, width);
  const std::size_t needed = row_size(spec, spec.dim);
  // PyTorch's layout has the scale after the codes, so with too small a dim, codes would be read as
  // the scale. That is why its width must match exactly.
  require(spec.layout == RowLayout::tbe ? width >= needed : width == needed, "packed has rows of ",
          width, " bytes, but dim ", spec.dim, " needs ", needed);
  return unwrap(EmbeddingTable::from_packed(device, rows.span<const std::uint8_t>(), spec,
                                            shared_owner(rows.object())));
}

nb::object packed_rows(nb::handle_t<EmbeddingTable> self) {
  const auto& table = nb::cast<const EmbeddingTable&>(self);
  require(!table.is_live(), "the bytes of a live table may change while they are read");
  require(table.device().is_cpu(), "the table's bytes are on a GPU");
  const std::size_t rows = table.spec().rows;
  const std::size_t stride = table.spec().row_stride;
  // The last row may lack its padding.
  const std::size_t width = rows == 0 ? stride : table.packed().size() - (rows - 1) * stride;
  return Array::of_bytes(table.packed().data(), rows, width, stride, self);
}

/// A copy of some rows without their padding. It is the way to read a live table piece by piece.
nb::object copy_rows(const EmbeddingTable& table, std::size_t first, std::size_t end) {
  const TableSpec& spec = table.spec();
  require(table.device().is_cpu() && first <= end && end <= spec.rows, "the host lacks those rows");
  const std::size_t width = row_size(spec, spec.dim);
  const Array out = Array::output(nb::none(), std::array{end - first, width}, Element::uint8);
  {
    const GilRelease release;
    copy_packed_rows(table, first, end, out.span<std::uint8_t>().data());
  }
  return out.object();
}

bool swamps_a_column(nb::handle weight) {
  const Array matrix = Array::input(weight, Role::floats, "weight");
  matrix.require_dimensions(2, "(rows, dim)");
  const GilRelease release;
  return int8_swamps_a_column(matrix.floats(), matrix.shape()[1]);
}

nb::object dequantize_table(const EmbeddingTable& table, nb::handle out_type,
                            const nb::kwargs& keywords) {
  InterruptiblePool pool;
  DequantizeOptions options{.executor = &pool};
  fill_options(keywords, options);
  const Array out = Array::output(nb::none(), std::array{table.spec().rows, table.spec().dim},
                                  element_of(enumerator_from<FloatType>(out_type, "out_dtype")));
  pool.run([&] { return table.dequantize(out.floats(), options); });
  return out.object();
}

}  // namespace

void bind_tables(nb::module_& module) {
  module.def("int8_swamps_a_column", &swamps_a_column);
  using Table = EmbeddingTable;
  nb::class_<Table>(module, "Table")
      .def_static("quantize", &quantize_table, nullable("weight"), nb::arg("options"))
      .def_static("from_packed", &borrow_table, nb::arg("packed"), nb::arg("device"),
                  nb::arg("options"))
      .def("dequantize", &dequantize_table, nb::arg("out_type"), nb::arg("options"))
      .def("option", [](const Table& table,
                        std::string_view name) { return option_value(table.spec(), name); })
      .def("huge_page_bytes",
           [](const Table& table) { return unlocked([&] { return table.huge_page_bytes(); }); })
      .def("resident_bytes",
           [](const Table& table) { return unlocked([&] { return table.resident_bytes(); }); })
      .def_prop_ro("is_live", &Table::is_live)
      .def_prop_ro("is_keyed", &Table::is_keyed)
      .def_prop_ro(
          "address",
          [](const Table& table) { return reinterpret_cast<std::uintptr_t>(address_of(table)); })
      .def("copy_rows", &copy_rows)
      .def("clone", &clone_table)
      .def("to", &move_table)
      .def("pin", [](const Table& table) { return unlocked([&] { return table.pin(); }); })
      .def_prop_ro("is_pinned", &Table::is_pinned)
      .def_prop_ro("device", [](const Table& table) { return cuda::device_name(table.device()); })
      .def_prop_ro("packed", &packed_rows)
      .def_prop_ro("rows", [](const Table& table) { return table.spec().rows; })
      .def_prop_ro("dim", [](const Table& table) { return table.spec().dim; });
}

}  // namespace quantjit::python
