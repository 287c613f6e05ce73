#include "c_api/bridge.h"

using namespace quantjit;
using namespace quantjit::c_api;

namespace {

std::string_view text(const char* given) { return &deref(given, "the name or path"); }

template <class Handle, class Load>
qj_status load(const qj_model* model, Load function, const char* name,
               const qj_load_options* options, Handle** handle, qj_error* error) {
  return create(handle, error,
                [&] { return (value_of(model).*function)(text(name), to_cpp(read(options))); });
}

template <class Handle>
qj_status add(qj_model_writer* writer, const char* name, const Handle* handle, qj_error* error) {
  return call(error, [&] { return value_of(writer).add(text(name), value_of(handle)); });
}

bool has_local_filters(const qj_model* model, const char* name) {
  if (model == nullptr || name == nullptr) return false;
  const std::span<const ModelEntry> entries = model->value.entries();
  return std::any_of(entries.begin(), entries.end(), [&](const ModelEntry& entry) {
    return entry.kind == EntryKind::local_conv2d && entry.name == name;
  });
}

template <class T>
void copy_out(const std::vector<T>& values, std::span<T> out) {
  require_size(out, values.size(), "the output");
  std::copy(values.begin(), values.end(), out.begin());
}

}  // namespace

qj_status qj_model_open(const char* path, qj_model** model, qj_error* error) {
  return create(model, error, [&] { return ModelFile::open(std::string(text(path))); });
}

size_t qj_model_entry_count(const qj_model* model) {
  return model != nullptr ? model->value.entries().size() : 0;
}

const char* qj_model_metadata(const qj_model* model, const char* key) {
  if (model == nullptr || key == nullptr) return nullptr;
  // The view is of a whole std::string, so a null byte follows it.
  return model->value.metadata(key).value_or(std::string_view()).data();
}

qj_status qj_model_get_entry(const qj_model* model, size_t index, qj_model_entry* entry,
                             qj_error* error) {
  return call(error, [&] {
    const std::span<const ModelEntry> entries = value_of(model).entries();
    require(index < entries.size(), "entry ", index, " is outside [0, ", entries.size(), ")");
    const ModelEntry& known = entries[index];
    write(entry, {0, known.name.c_str(), known.format.c_str(), known.shape.data(),
                  known.shape.size(), known.bytes, static_cast<int32_t>(known.kind), 0});
  });
}

qj_status qj_model_read_floats(const qj_model* model, const char* name, float* out, size_t out_size,
                               qj_error* error) {
  return call(error, [&] {
    copy_out(unwrap(value_of(model).floats(text(name))), std::span(out, out_size));
  });
}

qj_status qj_model_read_integers(const qj_model* model, const char* name, int64_t* out,
                                 size_t out_size, qj_error* error) {
  return call(error, [&] {
    copy_out(unwrap(value_of(model).integers(text(name))), std::span(out, out_size));
  });
}

qj_status qj_model_get_bytes(const qj_model* model, const char* name, const uint8_t** bytes,
                             size_t* size, qj_error* error) {
  return call(error, [&] {
    const TensorBytes tensor = unwrap(value_of(model).bytes(text(name)));
    deref(size, "size") = tensor.bytes.size();
    deref(bytes, "bytes") = tensor.bytes.data();
  });
}

qj_status qj_model_load_table(const qj_model* model, const char* name,
                              const qj_load_options* options, qj_table** table, qj_error* error) {
  return load(model, &ModelFile::table, name, options, table, error);
}

qj_status qj_model_load_embedding_bag(const qj_model* model, const char* name,
                                      const qj_load_options* options, qj_embedding_bag** bag,
                                      qj_error* error) {
  return load(model, &ModelFile::embedding_bag, name, options, bag, error);
}

qj_status qj_model_load_linear(const qj_model* model, const char* name,
                               const qj_load_options* options, qj_linear** layer, qj_error* error) {
  return load(model, &ModelFile::linear, name, options, layer, error);
}

qj_status qj_model_load_conv2d(const qj_model* model, const char* name,
                               const qj_load_options* options, qj_conv2d** layer, qj_error* error) {
  return has_local_filters(model, name)
             ? load(model, &ModelFile::local_conv2d, name, options, layer, error)
             : load(model, &ModelFile::conv2d, name, options, layer, error);
}

qj_status qj_model_load_batch_norm(const qj_model* model, const char* name,
                                   const qj_load_options* options, qj_batch_norm** layer,
                                   qj_error* error) {
  return load(model, &ModelFile::batch_norm, name, options, layer, error);
}

void qj_model_free(qj_model* model) { delete model; }

qj_status qj_model_writer_create(qj_model_writer** writer, qj_error* error) {
  return call(error, [&] {
    deref(writer, "the place for the new handle") = nullptr;
    *writer = new qj_model_writer;
  });
}

qj_status qj_model_writer_add_table(qj_model_writer* writer, const char* name,
                                    const qj_table* table, qj_error* error) {
  return add(writer, name, table, error);
}

qj_status qj_model_writer_add_embedding_bag(qj_model_writer* writer, const char* name,
                                            const qj_embedding_bag* bag, qj_error* error) {
  return add(writer, name, bag, error);
}

qj_status qj_model_writer_add_linear(qj_model_writer* writer, const char* name,
                                     const qj_linear* layer, qj_error* error) {
  return add(writer, name, layer, error);
}

qj_status qj_model_writer_add_batch_norm(qj_model_writer* writer, const char* name,
                                         const qj_batch_norm* layer, qj_error* error) {
  return add(writer, name, layer, error);
}

qj_status qj_model_writer_add_conv2d(qj_model_writer* writer, const char* name,
                                     const qj_conv2d* layer, qj_error* error) {
  return call(error, [&] {
    return std::visit([&](const auto& conv) { return value_of(writer).add(text(name), conv); },
                      value_of(layer));
  });
}

qj_status qj_model_writer_add_integers(qj_model_writer* writer, const char* name, qj_indices values,
                                       const size_t* shape, size_t dimensions, qj_error* error) {
  return call(error, [&] {
    return value_of(writer).add(text(name), to_cpp(values), {shape, dimensions});
  });
}

qj_status qj_model_writer_add_floats(qj_model_writer* writer, const char* name,
                                     qj_const_floats values, const size_t* shape, size_t dimensions,
                                     qj_error* error) {
  return call(error, [&] {
    return value_of(writer).add(text(name), to_cpp(values), {shape, dimensions});
  });
}

qj_status qj_model_writer_add_bytes(qj_model_writer* writer, const char* name, const char* dtype,
                                    const uint8_t* bytes, size_t size, const size_t* shape,
                                    size_t dimensions, qj_error* error) {
  return call(error, [&] {
    return value_of(writer).add(text(name), &deref(dtype, "dtype"), {{bytes, size}},
                                {shape, dimensions});
  });
}

qj_status qj_model_writer_save(const qj_model_writer* writer, const char* path, qj_error* error) {
  return call(error, [&] { return value_of(writer).save(std::string(text(path))); });
}

void qj_model_writer_free(qj_model_writer* writer) { delete writer; }
