#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <quantjit/model_file.h>

#include "bindings.h"
#include "model/access.h"
#include "model/model_rows.h"

namespace quantjit::python {
namespace {

nb::list list_entries(const ModelFile& file) {
  nb::list entries;
  for (const ModelEntry& entry : file.entries()) {
    entries.append(
        nb::make_tuple(entry.name, spelling(entry.kind), entry.format, entry.shape, entry.bytes));
  }
  return entries;
}

/// A read-only view of a plain tensor's bytes, as a matrix with one row.
nb::object bytes_in_place(nb::handle_t<ModelFile> file, std::string_view name) {
  const auto bytes = unwrap(nb::cast<const ModelFile&>(file).bytes(name)).bytes;
  return Array::of_bytes(bytes.empty() ? nullptr : bytes.data(), 1, bytes.size(), bytes.size(),
                         file);
}

void add_bytes(ModelWriter& writer, std::string_view name, std::string_view dtype, nb::handle bytes,
               const Shape& shape) {
  const Array array = Array::in_place(bytes, "the tensor");
  require(array.element() == Element::uint8, "the tensor must come as bytes");
  unwrap(writer.add(name, dtype, {array.span<const std::uint8_t>(), shared_owner(array.object())},
                    shape));
}

/// The array is read, and converted to `dtype`, only while the file is written.
void add_array(ModelWriter& writer, std::string_view name, const std::string& dtype,
               nb::handle array, const Shape& shape) {
  const std::map<std::string, Element> elements = {{"F32", Element::float32},
                                                   {"F16", Element::float16},
                                                   {"BF16", Element::bfloat16},
                                                   {"I32", Element::int32},
                                                   {"I64", Element::int64}};
  const auto write = [stream = element_stream(array, elements.at(dtype))](model::AtomicFile& file) {
    stream([&](model::Bytes piece) { file.write(piece); });
  };
  add_pending(writer, name, {dtype, shape, product_of(shape) * model::bits_of(dtype) / 8, write});
}

/// What a delta must record to be one for this file: `rest`, and the digests of these of its
/// tables.
std::pair<std::uint64_t, std::map<std::string, std::uint64_t>> delta_base(
    const ModelFile& file, const std::vector<std::string>& names) {
  const GilRelease release;
  const model::ModelRows rows(catalog_of(file));
  std::map<std::string, std::uint64_t> digests;
  for (const std::string& name : names) {
    if (rows.tables().contains(name)) digests[name] = rows.tables().at(name).digest();
  }
  return {model::digest_of(rows.fixed_parts()), digests};
}

template <auto kLoad>
void bind_loader(nb::class_<ModelFile>& file, const char* name) {
  file.def(
      name,
      [](const ModelFile& self, std::string_view entry, const nb::kwargs& keywords) {
        const auto options = options_from<LoadOptions>(keywords);
        return unlocked([&] { return (self.*kLoad)(entry, options); });
      },
      nb::arg("name"), nb::arg("options"));
}

template <class... Plans>
void bind_adders(nb::class_<ModelWriter>& writer) {
  (writer.def("add", [](ModelWriter& self, std::string_view name,
                        const Plans& plan) { unlocked([&] { return self.add(name, plan); }); }),
   ...);
}

}  // namespace

void bind_model_files(nb::module_& module) {
  nb::class_<ModelFile> file(module, "File");
  file.def_static("open",
                  [](const nb::bytes& path) {
                    return unlocked([text = path_from(path)] { return ModelFile::open(text); });
                  })
      .def("entries", &list_entries)
      .def("bytes", &bytes_in_place)
      .def("delta_base", &delta_base)
      .def("note", &ModelFile::metadata)
      .def("floats",
           [](const ModelFile& self, std::string_view name) {
             return to_array<float>(unlocked([&] { return self.floats(name); }));
           })
      .def("integers", [](const ModelFile& self, std::string_view name) {
        return to_array<std::int64_t>(unlocked([&] { return self.integers(name); }),
                                      Element::int64);
      });
  bind_loader<&ModelFile::table>(file, "table");
  bind_loader<&ModelFile::embedding_bag>(file, "embedding_bag");
  bind_loader<&ModelFile::linear>(file, "linear");
  bind_loader<&ModelFile::conv2d>(file, "conv2d");
  bind_loader<&ModelFile::local_conv2d>(file, "local_conv2d");
  bind_loader<&ModelFile::batch_norm>(file, "batch_norm");

  nb::class_<ModelWriter> writer(module, "Writer");
  writer.def(nb::init<>())
      .def("add_bytes", &add_bytes)
      .def("add_note", &add_note)
      .def("add_array", &add_array)
      .def("save", [](const ModelWriter& self, const nb::bytes& path) {
        unlocked([&, text = path_from(path)] { return self.save(text); });
      });
  bind_adders<EmbeddingTable, EmbeddingBag, Linear, Conv2d, LocalConv2d, BatchNorm>(writer);
}

}  // namespace quantjit::python
