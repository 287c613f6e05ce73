#include <algorithm>

#include "model/delta.h"
#include "model/model_rows.h"
#include "rewrite/rewrite.h"
#include "rows/row_digest.h"

namespace quantjit::rewrite {
namespace {

struct TableDifference {
  model::TableDigests digests;
  std::vector<bool> is_changed;  ///< For each row.
  std::size_t count = 0;
};

/// Returns the digest of what the two share.
std::uint64_t require_only_rows_differ(const model::ModelRows& old_model,
                                       const model::ModelRows& new_model) {
  const auto before = old_model.fixed_parts();
  const auto after = new_model.fixed_parts();
  const auto [in_old, in_new] = std::ranges::mismatch(before, after);
  if (in_old == before.end() && in_new == after.end()) return model::digest_of(before);
  const bool names_old = in_new == after.end() || (in_old != before.end() && *in_old < *in_new);
  fail(StatusCode::invalid_argument, "the files differ in ",
       model::in_quotes((names_old ? in_old : in_new)->first),
       ", and a delta holds only changed rows of tables that keep their shape and format; serve "
       "the new file instead");
}

TableDifference compare_rows(const model::MappedTable& before, const model::MappedTable& after,
                             const std::function<void(std::size_t)>& advance) {
  TableDifference found{{format_digest(before.geometry), format_digest(after.geometry)},
                        std::vector<bool>(before.rows)};
  after.for_each_piece([&](std::size_t first, std::size_t end) {
    for (std::size_t i = first; i < end; ++i) {
      const bool is_changed = !std::ranges::equal(before.row(i), after.row(i));
      const std::uint64_t digest = row_digest(i, before.row(i));
      found.digests.base += digest;
      found.digests.result += is_changed ? row_digest(i, after.row(i)) : digest;
      found.is_changed[i] = is_changed;
      found.count += is_changed ? 1 : 0;
    }
    before.release(first, end);
    advance(end - first);
  });
  return found;
}

void write_changed(const model::MappedTable& table, const TableDifference& found, bool as_ids,
                   model::AtomicFile& file) {
  std::vector<std::uint8_t> piece;
  table.for_each_piece([&](std::size_t first, std::size_t end) {
    piece.clear();
    for (std::uint64_t i = first; i < end; ++i) {
      if (!found.is_changed[i]) continue;
      const model::Bytes bytes =
          as_ids ? model::Bytes(reinterpret_cast<const std::uint8_t*>(&i), sizeof(i))
                 : table.row(i);
      piece.insert(piece.end(), bytes.begin(), bytes.end());
    }
    file.write(piece);
  });
}

void add_changed(const std::string& name, const model::MappedTable& table,
                 const TableDifference& found, model::PendingTensors& tensors) {
  const std::size_t width = table.geometry.row_bytes;
  tensors[concat(name, model::kDeltaIds)] = {
      "I64", {found.count}, found.count * sizeof(std::int64_t), [&](model::AtomicFile& file) {
        write_changed(table, found, true, file);
      }};
  tensors[concat(name, model::kDeltaRows)] = {
      "U8", {found.count, width}, found.count * width, [&](model::AtomicFile& file) {
        write_changed(table, found, false, file);
      }};
}

std::map<std::string, TableDifference> compare_tables(const model::ModelRows& old_model,
                                                      const model::ModelRows& new_model,
                                                      const Progress& progress) {
  std::size_t total = 0;
  for (const auto& table : new_model.tables()) total += table.second.rows;
  std::map<std::string, TableDifference> differences;
  for (const auto& table : new_model.tables()) {
    const std::string& name = table.first;
    differences[name] = compare_rows(old_model.tables().at(name), table.second,
                                     [&](std::size_t rows) { progress(rows, total, name); });
  }
  return differences;
}

}  // namespace

Changes diff(const std::string& old_path, const std::string& new_path, const std::string& out,
             const Progress& progress) {
  const model::ModelRows old_model{model::Catalog(old_path)};
  const model::ModelRows new_model{model::Catalog(new_path)};
  for (const model::ModelRows* input : {&old_model, &new_model})
    require_other_file(input->catalog().checkpoint(), out, "a model with the delta");
  model::require_writable(out);
  model::DeltaRecord record{
      {}, require_only_rows_differ(old_model, new_model), new_model.metadata()};
  const std::map<std::string, TableDifference> differences =
      compare_tables(old_model, new_model, progress);
  model::PendingTensors tensors;
  std::vector<ChangedTable> changed;
  for (const auto& [name, found] : differences) {
    record.tables[name] = found.digests;
    if (found.count != 0) add_changed(name, new_model.tables().at(name), found, tensors);
    changed.push_back({name, found.is_changed.size(), found.count});
  }
  const model::Metadata metadata = model::encode_delta(record, tensors);
  model::write_safetensors(out, tensors, metadata);
  return {changed, out};
}

}  // namespace quantjit::rewrite
