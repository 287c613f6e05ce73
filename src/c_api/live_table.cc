#include "c_api/bridge.h"
#include "rows/live/live_rows.h"

using namespace quantjit;
using namespace quantjit::c_api;

namespace {

/// Returns `update(LiveTable, UpdateOptions)`.
template <class Update>
qj_status update_with(const qj_table* live, const qj_update_options* options, qj_error* error,
                      Update update) {
  return call(error, [&] {
    const qj_update_options given = read(options);
    CallbackExecutor threads(given.executor);
    return update(LiveRows::handle_of(value_of(live)), update_options(given, threads.get()));
  });
}

}  // namespace

qj_status qj_live_table_create(const qj_table* table, qj_table** live, qj_error* error) {
  return create(live, error, [&] { return LiveTable::create(value_of(table)); });
}

qj_status qj_live_table_update(const qj_table* live, qj_indices ids, qj_const_floats weights,
                               const qj_update_options* options, qj_error* error) {
  return update_with(live, options, error,
                     [&](const LiveTable& table, const UpdateOptions& chosen) {
                       return table.update(to_cpp(ids), to_cpp(weights), chosen);
                     });
}

qj_status qj_live_table_update_packed(const qj_table* live, qj_indices ids, const void* packed,
                                      size_t packed_size, const qj_update_options* options,
                                      qj_error* error) {
  return update_with(
      live, options, error, [&](const LiveTable& table, const UpdateOptions& chosen) {
        return table.update_packed(to_cpp(ids),
                                   {static_cast<const std::uint8_t*>(packed), packed_size}, chosen);
      });
}

qj_status qj_apply_delta(const char* path, const char* const* names, qj_table* const* tables,
                         size_t count, qj_error* error) {
  return call(error, [&] {
    require_valid(std::span(names, count), "names");
    require_valid(std::span(tables, count), "tables");
    std::vector<LiveTable> handles;
    handles.reserve(count);
    std::map<std::string, const LiveTable*> named;
    for (std::size_t i = 0; i < count; ++i) {
      const LiveTable* live = tables[i] == nullptr
                                  ? nullptr
                                  : &handles.emplace_back(LiveRows::handle_of(tables[i]->value));
      require(named.emplace(&deref(names[i], "a name"), live).second, "name ", i,
              " repeats an earlier one");
    }
    return apply_delta(&deref(path, "the path"), named);
  });
}
