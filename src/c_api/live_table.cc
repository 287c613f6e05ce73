#include "c_api/bridge.h"
#include "rows/live/live_rows.h"
#include "rows/live/update.h"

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

KeyedTable keyed_table_of(const qj_table* table) { return unwrap(KeyedTable::of(value_of(table))); }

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

qj_status qj_keyed_table_create(qj_indices keys, const qj_table* rows, const qj_table* default_row,
                                qj_table** keyed, qj_error* error) {
  return create(keyed, error, [&] {
    const auto numbers = checked_row_numbers(to_cpp(keys), {}, true);
    KeyedContents contents{{numbers.begin(), numbers.end()}, value_of(rows)};
    if (default_row != nullptr) contents.default_row = default_row->value;
    return KeyedTable::create(contents);
  });
}

qj_status qj_keyed_table_erase(const qj_table* keyed, qj_indices keys, qj_error* error) {
  return call(error, [&] { return keyed_table_of(keyed).erase(to_cpp(keys)); });
}

qj_status qj_keyed_table_size(const qj_table* keyed, size_t* size, qj_error* error) {
  return call(error, [&] { deref(size, "size") = keyed_table_of(keyed).size(); });
}

qj_status qj_keyed_table_contains(const qj_table* keyed, int64_t key, int32_t* found,
                                  qj_error* error) {
  return call(error, [&] { deref(found, "found") = keyed_table_of(keyed).contains(key) ? 1 : 0; });
}
