// Applies a delta to live tables. All of them are held and checked before the first one changes.
#include <list>

#include <quantjit/model_file.h>

#include "embedding/live_rows.h"
#include "model/delta.h"
#include "model/json.h"

namespace quantjit {
namespace {

using NamedTables = std::map<std::string, const LiveTable*>;
/// The order is that in which tables must be held.
using TablesInOrder = std::map<LiveRows*, const NamedTables::value_type*>;

TablesInOrder checked_tables(const model::Delta& delta, const NamedTables& tables) {
  TablesInOrder ordered;
  for (const auto& named : tables) {
    delta.digests_of(named.first);
    if (named.second == nullptr) continue;
    require(ordered.emplace(LiveRows::of(*named.second), &named).second, "the table ",
            model::in_quotes(named.first), " is given under another name too");
  }
  for (const auto& table : delta.record().tables) {
    require(!delta.changes(table.first) || tables.contains(table.first), "the delta changes ",
            model::in_quotes(table.first), ", which is not among the live tables");
  }
  return ordered;
}

void add_change(const model::Delta& delta, const std::string& name, const TableSpec& spec,
                std::list<RowChange>& changes) {
  const std::size_t row_bytes = ref::geometry_of(spec).row_bytes;
  const model::ChangedRows changed = delta.changed_rows(name, spec.rows, row_bytes);
  std::vector<std::uint64_t> numbers(changed.count());
  for (std::size_t i = 0; i < numbers.size(); ++i) numbers[i] = changed.id(i);
  changes.emplace_back(std::move(numbers), changed.rows.data(), row_bytes);
}

}  // namespace

Status apply_delta(const std::string& path, const NamedTables& tables) {
  return guarded([&] {
    const model::Delta delta(path);
    const TablesInOrder ordered = checked_tables(delta, tables);
    std::vector<std::unique_lock<TicketLock>> held;
    std::map<std::string, std::uint64_t> digests;
    for (const auto& [rows, named] : ordered) {
      held.push_back(LiveRows::hold(*named->second));
      digests[named->first] = rows->digest();
    }
    delta.require_base(digests);
    std::list<RowChange> changes;
    for (const auto& [rows, named] : ordered) {
      add_change(delta, named->first, named->second->table().spec(), changes);
      delta.require_result(named->first, rows->digest_after(changes.back()));
    }
    auto change = changes.begin();
    for (const auto& table : ordered) table.first->store(*change++);
  });
}

}  // namespace quantjit
