#include <list>

#include "c_api/bridge.h"

using namespace quantjit;
using namespace quantjit::c_api;

namespace {

class GivenTables {
 public:
  GivenTables(const char* const* names, qj_table* const* tables, size_t count) {
    require_valid(std::span(names, count), "names");
    require_valid(std::span(tables, count), "tables");
    for (std::size_t i = 0; i < count; ++i) {
      const LiveTable* live = tables[i] == nullptr
                                  ? nullptr
                                  : &handles_.emplace_back(unwrap(LiveTable::of(tables[i]->value)));
      require(named_.emplace(&deref(names[i], "a name"), live).second, "name ", i,
              " repeats an earlier one");
    }
  }

  operator const NamedTables&() const { return named_; }

 private:
  std::list<LiveTable> handles_;
  NamedTables named_;
};

qj_rows_version version_from(const Result<std::string>& text) {
  qj_rows_version version{};
  unwrap(text).copy(version.text, sizeof(version.text) - 1);
  return version;
}

/// Returns `update(the table's name, UpdateOptions)`.
template <class Update>
qj_status update_table(const char* table, const qj_update_options* options, qj_error* error,
                       Update update) {
  return call(error, [&] {
    const qj_update_options given = read(options);
    CallbackExecutor threads(given.executor);
    return update(&deref(table, "the name"), update_options(given, threads.get()));
  });
}

}  // namespace

qj_status qj_apply_delta(const char* path, const char* const* names, qj_table* const* tables,
                         size_t count, qj_error* error) {
  return call(error, [&] {
    return apply_delta(&deref(path, "the path"), GivenTables(names, tables, count));
  });
}

qj_status qj_apply_delta_bytes(const void* contents, size_t size, const char* const* names,
                               qj_table* const* tables, size_t count, qj_error* error) {
  return call(error, [&] {
    return apply_delta_bytes({static_cast<const std::uint8_t*>(contents), size},
                             GivenTables(names, tables, count));
  });
}

qj_status qj_tables_rows_version(const char* const* names, qj_table* const* tables, size_t count,
                                 qj_rows_version* version, qj_error* error) {
  return call(error, [&] {
    deref(version, "version") = version_from(rows_version(GivenTables(names, tables, count)));
  });
}

qj_status qj_model_restore(const qj_model* model, const char* const* names, qj_table* const* tables,
                           size_t count, qj_error* error) {
  return call(error, [&] { return value_of(model).restore(GivenTables(names, tables, count)); });
}

qj_status qj_model_rows_version(const qj_model* model, qj_rows_version* version, qj_error* error) {
  return call(error,
              [&] { deref(version, "version") = version_from(value_of(model).rows_version()); });
}

qj_status qj_delta_writer_create(const qj_model* base, qj_delta_writer** writer, qj_error* error) {
  return create(writer, error, [&] { return DeltaWriter::create(value_of(base)); });
}

qj_status qj_delta_writer_update(qj_delta_writer* writer, const char* table, qj_indices ids,
                                 qj_const_floats weights, const qj_update_options* options,
                                 qj_error* error) {
  return update_table(table, options, error, [&](const char* name, const UpdateOptions& chosen) {
    return value_of(writer).update(name, to_cpp(ids), to_cpp(weights), chosen);
  });
}

qj_status qj_delta_writer_erase(qj_delta_writer* writer, const char* table, qj_indices keys,
                                qj_error* error) {
  return call(error,
              [&] { return value_of(writer).erase(&deref(table, "the name"), to_cpp(keys)); });
}

qj_status qj_delta_writer_update_default(qj_delta_writer* writer, const char* table,
                                         qj_const_floats weights, const qj_update_options* options,
                                         qj_error* error) {
  return update_table(table, options, error, [&](const char* name, const UpdateOptions& chosen) {
    return value_of(writer).update_default(name, to_cpp(weights), chosen);
  });
}

qj_status qj_delta_writer_write(qj_delta_writer* writer, const char* path, qj_rows_version* version,
                                qj_error* error) {
  return call(error, [&] {
    const qj_rows_version written = version_from(value_of(writer).write(&deref(path, "the path")));
    if (version != nullptr) *version = written;
  });
}

void qj_delta_writer_free(qj_delta_writer* writer) { delete writer; }
