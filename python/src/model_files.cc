#include <quantjit/model_file.h>

#include "bindings.h"

namespace quantjit::python {
namespace {

std::string path_from(const nb::bytes& path) {
  std::string text(path.c_str(), path.size());
  require(text.find('\0') == std::string::npos, "the path holds a null byte");
  return text;
}

nb::list list_entries(const ModelFile& file) {
  nb::list entries;
  for (const ModelEntry& entry : file.entries()) {
    entries.append(
        nb::make_tuple(entry.name, spelling(entry.kind), entry.format, entry.shape, entry.bytes));
  }
  return entries;
}

template <class T>
nb::object vector_as_array(const std::vector<T>& values, Element element) {
  const Array out = Array::output(nb::none(), std::array{values.size()}, element);
  std::ranges::copy(values, out.span<T>().begin());
  return out.object();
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
      .def("floats",
           [](const ModelFile& self, std::string_view name) {
             return vector_as_array(unlocked([&] { return self.floats(name); }), Element::float32);
           })
      .def("integers", [](const ModelFile& self, std::string_view name) {
        return vector_as_array(unlocked([&] { return self.integers(name); }), Element::int64);
      });
  bind_loader<&ModelFile::table>(file, "table");
  bind_loader<&ModelFile::embedding_bag>(file, "embedding_bag");
  bind_loader<&ModelFile::linear>(file, "linear");
  bind_loader<&ModelFile::conv2d>(file, "conv2d");
  bind_loader<&ModelFile::local_conv2d>(file, "local_conv2d");
  bind_loader<&ModelFile::batch_norm>(file, "batch_norm");

  nb::class_<ModelWriter> writer(module, "Writer");
  writer.def(nb::init<>())
      .def("add_floats",
           [](ModelWriter& self, std::string_view name, nb::handle values) {
             const Array array = Array::input(values, Role::floats, "the tensor");
             unwrap(self.add(name, ConstFloatSpan(array.floats()), array.shape()));
           })
      .def("add_integers",
           [](ModelWriter& self, std::string_view name, nb::handle values) {
             const Array array = Array::input(values, Role::indices, "the tensor");
             unwrap(self.add(name, array.indices(), array.shape()));
           })
      .def("save", [](const ModelWriter& self, const nb::bytes& path) {
        unlocked([&, text = path_from(path)] { return self.save(text); });
      });
  bind_adders<EmbeddingTable, EmbeddingBag, Linear, Conv2d, LocalConv2d, BatchNorm>(writer);
}

}  // namespace quantjit::python
