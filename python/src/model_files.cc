#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <quantjit/model_file.h>

#include "bindings.h"
#include "model/access.h"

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

/// A plain tensor's bytes, as a read-only matrix with one row.
nb::object tensor_bytes(const ModelFile& file, std::string_view name, const nb::kwargs& keywords) {
  const TableMemory memory = options_from<LoadOptions>(keywords).memory;
  const TensorBytes tensor = unlocked([&] { return file.bytes(name, memory); });
  const nb::capsule owner(new TensorBytes(tensor),
                          [](void* held) noexcept { delete static_cast<TensorBytes*>(held); });
  const std::size_t size = tensor.bytes.size();
  return Array::of_bytes(size == 0 ? nullptr : tensor.bytes.data(), 1, size, size, owner);
}

void read_into(const ModelFile& file, std::string_view name, nb::handle bytes) {
  const model::Catalog& catalog = catalog_of(file);
  const model::Tensor& tensor = catalog.part(catalog.entry(name, EntryKind::tensor), "");
  const Array out = Array::output(bytes, std::array{tensor.bytes.size()}, Element::uint8);
  const GilRelease release;
  tensor.read(out.span<std::uint8_t>().data());
}

/// For an export, whose two files are both written in full before either replaces the old one.
void bind_atomic_file(nb::module_& module) {
  using File = model::AtomicFile;
  using Unlocked = nb::call_guard<GilRelease>;
  nb::class_<File>(module, "AtomicFile")
      .def("__init__", [](File* self, const nb::bytes& path) { new (self) File(path_from(path)); })
      .def("write",
           [](File& self, const nb::bytes& contents) {
             self.reserve(contents.size());
             self.write({static_cast<const std::uint8_t*>(contents.data()), contents.size()});
           })
      .def(
          "write_model",
          [](File& self, const ModelWriter& writer) { return write_uncommitted(writer, self); },
          Unlocked())
      .def("finish",
           [](File& self) {
             const std::string path = unlocked([&] { return Result(self.finish()); });
             return nb::bytes(path.data(), path.size());
           })
      .def("commit", &File::commit, Unlocked())
      .def("discard", &File::discard, Unlocked());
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
  const std::map<std::string, Element> elements = {
      {"F64", Element::float64},   {"F32", Element::float32}, {"F16", Element::float16},
      {"BF16", Element::bfloat16}, {"I32", Element::int32},   {"I64", Element::int64}};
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
  bind_atomic_file(module);
  nb::class_<ModelFile> file(module, "File");
  file.def_static("open",
                  [](const nb::bytes& path) {
                    return unlocked([text = path_from(path)] { return ModelFile::open(text); });
                  })
      .def("entries", &list_entries)
      .def("bytes", &tensor_bytes)
      .def("read_into", &read_into)
      .def("delta_base", &delta_base)
      .def("rows_version",
           [](const ModelFile& self) { return unlocked([&] { return self.rows_version(); }); })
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
