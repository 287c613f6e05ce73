#include <algorithm>

#include "model/delta.h"
#include "model/entry_parts.h"
#include "rewrite/rewrite.h"
#include "rows/row_digest.h"

namespace quantjit::rewrite {
namespace {

using model::StoredTable;

/// A table's rows that the other table lacks, or that differ there.
struct MarkedRows {
  void add(bool is_marked) {
    marks.push_back(is_marked);
    count += is_marked ? 1 : 0;
  }

  const StoredTable* table;
  std::vector<bool> marks = {};
  std::size_t count = 0;
};

struct TableDifference {
  model::TableDigests digests;
  MarkedRows erased;  ///< Of the old table.
  MarkedRows stored;  ///< Of the new one.
};

std::vector<std::string> names_that_differ(const model::Digests& before,
                                           const model::Digests& after) {
  model::Digests differing;
  std::ranges::set_symmetric_difference(before, after, std::inserter(differing, differing.end()));
  std::vector<std::string> names;
  names.reserve(differing.size());
  for (const auto& part : differing) names.push_back(part.first);
  return names;
}

model::WholeModel require_only_rows_differ(const model::ModelRows& old_model,
                                           const model::ModelRows& new_model) {
  const model::Digests before = old_model.fixed_parts();
  const std::vector<std::string> names = names_that_differ(before, new_model.fixed_parts());
  if (names.empty()) return {model::digest_of(before), new_model.metadata()};
  fail(StatusCode::invalid_argument, "the files differ in ", model::in_quotes(names[0]),
       ", and a delta holds only changed rows of tables that keep their shape and format; serve "
       "the new file instead, or leave all else out with --tables-only");
}

bool is_table(const model::ModelRows& model, const std::string& name) {
  const auto found = model.tables().find(name);
  return found != model.tables().end() && found->second.kind != EntryKind::tensor;
}

/// What differs outside the tables. Fails if a table differs in more than its rows.
std::vector<std::string> left_out(const model::ModelRows& old_model,
                                  const model::ModelRows& new_model) {
  const auto parts_of = [](const model::ModelRows& model) {
    model::Digests parts = model.fixed_parts();
    for (const auto& [name, table] : model.tables())
      parts[name] += is_table(model, name) ? 0 : table.digest();
    return parts;
  };
  std::vector<std::string> names = names_that_differ(parts_of(old_model), parts_of(new_model));
  for (const std::string& name : names) {
    const std::string owner = name.substr(0, name.rfind('.'));
    for (const model::ModelRows* model : {&old_model, &new_model}) {
      require(!is_table(*model, name) && !is_table(*model, owner), "the files differ in ",
              model::in_quotes(name), ", and a delta can change only the rows of a table");
    }
  }
  return names;
}

TableDifference compare_rows(const StoredTable& before, const StoredTable& after,
                             const std::function<void(std::size_t)>& advance) {
  constexpr std::size_t kRowsPerReport = 1 << 14;
  const auto digest_at = [](const StoredTable::Cursor& at) {
    return row_digest(static_cast<std::uint64_t>(at.id()), at.row());
  };
  TableDifference found{
      {before.digest_without_rows(), after.digest_without_rows()}, {&before}, {&after}};
  StoredTable::Cursor old_row(before);
  StoredTable::Cursor new_row(after);
  while (!old_row.is_done() || !new_row.is_done()) {
    const bool in_old = !old_row.is_done() && (new_row.is_done() || old_row.id() <= new_row.id());
    const bool in_new = !new_row.is_done() && (old_row.is_done() || new_row.id() <= old_row.id());
    const bool is_same = in_old && in_new && std::ranges::equal(old_row.row(), new_row.row());
    const std::uint64_t old_digest = in_old ? digest_at(old_row) : 0;
    found.digests.base += old_digest;
    if (in_new) {
      found.digests.result += is_same ? old_digest : digest_at(new_row);
      found.stored.add(!is_same);
      new_row.advance();
      if (found.stored.marks.size() % kRowsPerReport == 0) advance(kRowsPerReport);
    }
    if (in_old) {
      found.erased.add(!in_new);
      old_row.advance();
    }
  }
  advance(after.spec.rows % kRowsPerReport);
  return found;
}

/// The marked rows, or their ids.
model::PendingTensor marked_tensor(const MarkedRows& rows, bool as_ids) {
  const std::size_t width = as_ids ? sizeof(std::int64_t) : rows.table->geometry.row_bytes;
  const auto write = [&rows, as_ids](model::AtomicFile& file) {
    model::PieceWriter pieces(file);
    StoredTable::Cursor cursor(*rows.table);
    for (const bool is_marked : rows.marks) {
      const auto id = std::bit_cast<std::array<std::uint8_t, 8>>(cursor.id());
      if (is_marked) pieces.add(as_ids ? model::Bytes(id) : cursor.row());
      cursor.advance();
    }
    pieces.flush();
  };
  return {as_ids ? "I64" : "U8",
          as_ids ? model::Shape{rows.count} : model::Shape{rows.count, width}, rows.count * width,
          write};
}

void add_tensors(const std::string& name, const TableDifference& found,
                 model::PendingTensors& tensors) {
  if (found.stored.count != 0) {
    tensors[name + model::kDeltaIds] = marked_tensor(found.stored, true);
    tensors[name + model::kDeltaRows] = marked_tensor(found.stored, false);
  }
  if (found.erased.count != 0)
    tensors[name + model::kDeltaErased] = marked_tensor(found.erased, true);
  const std::vector<std::uint8_t> row = found.stored.table->read_default();
  if (row != found.erased.table->read_default())
    tensors[name + model::kDeltaDefault] = model::owning_tensor("U8", {row.size()}, row);
}

std::map<std::string, TableDifference> compare_tables(const model::ModelRows& old_model,
                                                      const model::ModelRows& new_model,
                                                      bool tables_only, const Progress& progress) {
  std::vector<const StoredTable*> tables;
  std::size_t total = 0;
  for (const auto& [name, table] : new_model.tables()) {
    if (!tables_only || is_table(new_model, name)) total += tables.emplace_back(&table)->spec.rows;
  }
  require(!tables_only || !tables.empty(),
          "the files have only plain tensors, so --tables-only would leave everything out");
  std::map<std::string, TableDifference> differences;
  for (const StoredTable* table : tables) {
    const auto advance = [&](std::size_t rows) { progress(rows, total, table->name); };
    differences.emplace(table->name,
                        compare_rows(old_model.tables().at(table->name), *table, advance));
  }
  return differences;
}

}  // namespace

Changes diff(const DiffRequest& request, const Progress& progress) {
  const model::ModelRows old_model{model::Catalog(request.old_path)};
  const model::ModelRows new_model{model::Catalog(request.new_path)};
  for (const model::ModelRows* input : {&old_model, &new_model})
    require_other_file(input->catalog().checkpoint(), request.out, "a model with the delta");
  model::require_writable(request.out);
  model::DeltaRecord record;
  Changes changes{.written = request.out};
  if (request.tables_only) {
    changes.left_out = left_out(old_model, new_model);
  } else {
    record.whole = require_only_rows_differ(old_model, new_model);
  }
  const auto differences = compare_tables(old_model, new_model, request.tables_only, progress);
  model::PendingTensors tensors;
  model::Digests results;
  for (const auto& [name, found] : differences) {
    const StoredTable& table = *found.stored.table;
    record.tables[name] = found.digests;
    record.has_keyed_tables |= table.is_keyed();
    if (table.kind != EntryKind::tensor) results[name] = found.digests.result;
    add_tensors(name, found, tensors);
    changes.tables.push_back({name, table.spec.rows, found.stored.count, found.erased.count});
  }
  const model::Metadata metadata = model::encode_delta(record, tensors);
  model::write_safetensors(request.out, tensors, metadata);
  changes.version = model::version_of(results);
  return changes;
}

}  // namespace quantjit::rewrite
