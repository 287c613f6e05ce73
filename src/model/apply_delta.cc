// Changes several live tables together, to follow a delta or to match a file. All of them are held
// and checked before the first one changes.
#include "base/checks.h"
#include "model/access.h"
#include "rows/keyed/keyed_rows.h"

namespace quantjit {
namespace {

using model::in_quotes;

/// While this lives, nothing else changes the tables.
class HeldTables {
 public:
  struct Held {
    Held(std::string given_name, const EmbeddingTable& given)
        : name(std::move(given_name)), table(given) {}

    std::string name;
    EmbeddingTable table;
    std::optional<RowChange> change;
    std::shared_ptr<const void> new_rows;  ///< Keeps those of the change alive.
  };

  explicit HeldTables(const NamedTables& tables) {
    for (const auto& [name, table] : tables) {
      if (table == nullptr) continue;
      require(tables_.try_emplace(LiveRows::of(*table), name, *table).second, "the table ",
              in_quotes(name), " is given under another name too");
    }
    for (const auto& held : tables_) locks_.push_back(LiveRows::hold(held.second.table));
  }

  auto begin() { return tables_.begin(); }
  auto end() { return tables_.end(); }

  model::Digests digests() const {
    model::Digests digests;
    for (const auto& [rows, held] : tables_) digests[held.name] = rows->digest();
    return digests;
  }

  /// Stores all changes, or none.
  void store() {
    for (const auto& held : tables_) locks_.push_back(held.first->keep_from_forking());
    for (const auto& [rows, held] : tables_) {
      if (held.change) rows->make_room(*held.change);
    }
    for (auto& [rows, held] : tables_) {
      if (held.change) rows->store(*held.change);
    }
  }

 private:
  std::map<LiveRows*, Held> tables_;  ///< The order is that in which tables must be held.
  std::vector<std::unique_lock<TicketLock>> locks_;
};

NamedTables covered_tables(const model::Delta& delta, NamedTables tables) {
  std::erase_if(tables, [&](const auto& table) { return !delta.covers(table.first); });
  for (const auto& table : delta.record().tables) {
    require(!delta.changes(table.first) || tables.contains(table.first), "the delta changes ",
            in_quotes(table.first), ", which is not among the live tables");
  }
  return tables;
}

/// The rows are a copy, so nothing that happens to the file matters.
void plan_change(const model::Delta& delta, const LiveRows& rows, HeldTables::Held& held) {
  const std::size_t width = rows.geometry().row_bytes;
  const model::ChangedRows changed =
      delta.changed_rows(held.name, {held.table.spec().rows, width, held.table.is_keyed()}, true);
  std::vector<std::uint64_t> numbers;
  numbers.reserve(changed.ids.size() + changed.erased.size());
  for (const model::IdList* list : {&changed.ids, &changed.erased}) {
    for (std::size_t i = 0; i < list->size(); ++i)
      numbers.push_back(static_cast<std::uint64_t>((*list)[i]));
  }
  held.new_rows = changed.rows.owner;
  RowChange& change = held.change.emplace(std::move(numbers), changed.rows.bytes.data(), width,
                                          changed.erased.size());
  if (changed.default_row.bytes.empty()) return;
  require(!KeyedRows::of(held.table)->default_row().empty(), "the delta has a default row for ",
          in_quotes(held.name), ", which has none");
  change.default_row = copy_of_row(changed.default_row.bytes.data(), width);
}

void require_same_form(const model::StoredTable& stored, const EmbeddingTable& table) {
  const KeyedRows* keyed = KeyedRows::of(table);
  const auto form_of = [](const ref::RowGeometry& row) {
    return std::tuple(row.dim, row.format, row.values_offset);
  };
  const bool is_alike =
      stored.is_keyed()
          ? keyed != nullptr && keyed->default_row().empty() == (stored.default_row == nullptr)
          : keyed == nullptr && stored.spec.rows == table.spec().rows;
  require(is_alike && form_of(stored.geometry) == form_of(LiveRows::of(table)->geometry()),
          "the file's ", in_quotes(stored.name),
          " differs from the live table in its kind, shape, format or in having a default row");
}

/// Returns how many keys the table has and the file lacks, and adds those to `numbers`.
std::size_t add_surplus_keys(const model::StoredTable& stored, const KeyedRows& rows,
                             std::vector<std::uint64_t>& numbers) {
  const std::size_t before = numbers.size();
  model::StoredTable::Cursor file(stored);
  for (const auto& [key, row] : rows.sorted_rows()) {
    while (!file.is_done() && file.id() < key) file.advance();
    if (file.is_done() || file.id() != key) numbers.push_back(static_cast<std::uint64_t>(key));
  }
  return numbers.size() - before;
}

void plan_change(const model::StoredTable& stored, const LiveRows& rows, HeldTables::Held& held) {
  require_same_form(stored, held.table);
  const auto bytes = std::make_shared<std::vector<std::uint8_t>>();
  std::vector<std::uint64_t> numbers;
  for (model::StoredTable::Cursor file(stored); !file.is_done(); file.advance()) {
    const auto number = static_cast<std::uint64_t>(file.id());
    const model::Bytes row = file.row();
    const std::uint8_t* own = rows.find(number);
    if (own != nullptr && std::equal(row.begin(), row.end(), own)) continue;
    numbers.push_back(number);
    bytes->insert(bytes->end(), row.begin(), row.end());
  }
  const std::size_t erased =
      stored.is_keyed() ? add_surplus_keys(stored, *KeyedRows::of(held.table), numbers) : 0;
  held.new_rows = bytes;
  RowChange& change =
      held.change.emplace(std::move(numbers), bytes->data(), stored.geometry.row_bytes, erased);
  if (const auto row = stored.read_default(); !row.empty())
    change.default_row = copy_of_row(row.data(), row.size());
}

}  // namespace

void apply_opened_delta(const model::Delta& delta, const NamedTables& tables) {
  HeldTables all(covered_tables(delta, tables));
  delta.require_base(all.digests());
  for (auto& [rows, held] : all) {
    plan_change(delta, *rows, held);
    delta.require_result(held.name, rows->digest_after(*held.change));
  }
  all.store();
}

Status apply_delta(const std::string& path, const NamedTables& tables) {
  return guarded([&] { apply_opened_delta(model::Delta(path), tables); });
}

Status apply_delta_bytes(std::span<const std::uint8_t> contents, const NamedTables& tables) {
  return guarded([&] {
    require_valid(contents, "the delta's contents");
    const std::string label = "the delta";
    apply_opened_delta({model::read_checkpoint(contents, nullptr, label), label}, tables);
  });
}

Result<std::string> rows_version(const NamedTables& tables) {
  return guarded([&] { return model::version_of(HeldTables(tables).digests()); });
}

Status ModelFile::restore(const NamedTables& tables) const {
  return guarded([&] {
    const model::Catalog& catalog = catalog_of(*this);
    HeldTables all(tables);
    for (auto& [rows, held] : all)
      plan_change(model::StoredTable(catalog, catalog.table_entry(held.name)), *rows, held);
    all.store();
  });
}

}  // namespace quantjit
