// Applies a delta to live tables. All of them are held and checked before the first one changes.
#include <list>

#include <quantjit/model_file.h>

#include "model/access.h"
#include "model/json.h"
#include "rows/live/live_rows.h"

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

/// One table's part of a delta. The rows are a copy, so nothing that happens to the file matters.
struct TableChange {
  TableChange(const model::Delta& delta, const std::string& name, const TableSpec& spec)
      : rows(delta.changed_rows(name, spec.rows, ref::geometry_of(spec).row_bytes, true)),
        change(row_numbers(), rows.rows.data(), ref::geometry_of(spec).row_bytes) {}

  std::vector<std::uint64_t> row_numbers() const {
    std::vector<std::uint64_t> numbers(rows.count());
    for (std::size_t i = 0; i < numbers.size(); ++i) numbers[i] = rows.id(i);
    return numbers;
  }

  model::ChangedRows rows;
  RowChange change;
};

}  // namespace

void apply_opened_delta(const model::Delta& delta, const NamedTables& tables) {
  const TablesInOrder ordered = checked_tables(delta, tables);
  std::vector<std::unique_lock<TicketLock>> held;
  std::map<std::string, std::uint64_t> digests;
  for (const auto& [rows, named] : ordered) {
    held.push_back(LiveRows::hold(*named->second));
    digests[named->first] = rows->digest();
  }
  delta.require_base(digests);
  std::list<TableChange> changes;
  for (const auto& [rows, named] : ordered) {
    changes.emplace_back(delta, named->first, named->second->table().spec());
    delta.require_result(named->first, rows->digest_after(changes.back().change));
  }
  for (const auto& table : ordered) held.push_back(table.first->keep_from_forking());
  auto next = changes.begin();
  for (const auto& table : ordered) table.first->store(next++->change);
}

Status apply_delta(const std::string& path, const NamedTables& tables) {
  return guarded([&] { apply_opened_delta(model::Delta(path), tables); });
}

}  // namespace quantjit
