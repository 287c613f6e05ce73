#include <algorithm>

#include "base/pages.h"
#include "model/delta.h"
#include "model/entry_parts.h"
#include "model/layout.h"
#include "rewrite/rewrite.h"
#include "rewrite/table_stream.h"
#include "rows/row_digest.h"

namespace quantjit::rewrite {
namespace {

using model::StoredTable;

void require_fitting_model(const model::Delta& delta, const std::string& delta_path,
                           const model::ModelRows& base) {
  const std::optional<model::WholeModel>& whole = delta.record().whole;
  require(!whole || model::digest_of(base.fixed_parts()) == whole->rest, delta_path,
          " is for another model, which differs from this one in more than the rows of tables");
  for (const auto& table : delta.record().tables) {
    require(base.tables().contains(table.first), delta_path,
            " is for another model, which has a table ", model::in_quotes(table.first));
  }
  model::Digests digests;
  for (const auto& [name, table] : base.tables()) {
    if (delta.covers(name)) digests[name] = table.digest();
  }
  delta.require_base(digests);
}

/// A table of the file with a delta's changes in it.
struct PatchedTable {
  /// Calls `visit(id, row, the padding after it)` for each row, in their order.
  template <class Visit>
  void for_each_row(const Visit& visit) const {
    constexpr std::size_t kRowsPerRelease = 1 << 14;
    const std::size_t width = base->geometry.row_bytes;
    StoredTable::Cursor old_row(*base);
    for (std::size_t next = 0, erased = 0; !old_row.is_done() || next < changed.ids.size();) {
      const bool has_new = next < changed.ids.size();
      const bool is_old = !old_row.is_done() && (!has_new || old_row.id() <= changed.ids[next]);
      const std::int64_t id = is_old ? old_row.id() : changed.ids[next];
      const model::Bytes padding = is_old ? old_row.padded_row().subspan(width) : model::Bytes();
      while (erased < changed.erased.size() && changed.erased[erased] < id) ++erased;
      if (has_new && changed.ids[next] == id) {
        visit(id, changed.rows.bytes.subspan(next++ * width, width), padding);
        if (next % kRowsPerRelease == 0) release_mapped(changed.rows.bytes.first(next * width));
      } else if (erased == changed.erased.size() || changed.erased[erased] != id) {
        visit(id, old_row.row(), padding);
      }
      if (is_old) old_row.advance();
    }
  }

  std::vector<std::uint8_t> default_row() const {
    const model::Bytes row = changed.default_row.bytes;
    return row.empty() || base->default_row == nullptr ? base->read_default()
                                                       : std::vector(row.begin(), row.end());
  }

  std::size_t count_rows() const {
    if (!base->is_keyed()) return base->spec.rows;
    std::size_t count = 0;
    for_each_row([&](auto&&...) { ++count; });
    return count;
  }

  void write_rows(model::AtomicFile& file) const {
    std::uint64_t digest = format_digest(base->geometry);
    if (base->is_keyed()) digest += default_row_digest(default_row());
    model::PieceWriter pieces(file);
    for_each_row([&](std::int64_t id, model::Bytes row, model::Bytes padding) {
      digest += row_digest(static_cast<std::uint64_t>(id), row);
      pieces.add(row);
      pieces.add(padding);
    });
    pieces.flush();
    delta->require_result(base->name, digest);
  }

  void write_keys(model::AtomicFile& file) const {
    model::PieceWriter pieces(file);
    for_each_row([&](std::int64_t id, auto&&...) {
      pieces.add(std::bit_cast<std::array<std::uint8_t, 8>>(id));
    });
    pieces.flush();
  }

  const model::Delta* delta;
  const StoredTable* base;
  model::ChangedRows changed;
};

ChangedTable replace_table(const model::Delta& delta, const StoredTable& table,
                           model::PendingTensors& tensors) {
  const model::TableForm form{table.spec.rows, table.geometry.row_bytes, table.is_keyed()};
  const PatchedTable patched{&delta, &table, delta.changed_rows(table.name, form, false)};
  const std::size_t rows = patched.count_rows();
  model::PendingTensor& values = tensors.at(table.name);
  values.shape[0] = rows;
  values.size = rows * table.geometry.stride;
  values.write = [patched](model::AtomicFile& file) { patched.write_rows(file); };
  if (table.is_keyed()) {
    tensors[table.name + model::kKeysPart] = {
        "I64", {rows}, rows * sizeof(std::int64_t), [patched](model::AtomicFile& file) {
          patched.write_keys(file);
        }};
  }
  if (const std::vector<std::uint8_t> row = patched.default_row(); !row.empty())
    tensors[table.name + model::kDefaultPart] = model::owning_tensor("U8", {row.size()}, row);
  return {table.name, rows, patched.changed.ids.size(), patched.changed.erased.size()};
}

model::Metadata patched_metadata(const model::Delta& delta, const model::ModelRows& base) {
  const std::optional<model::WholeModel>& whole = delta.record().whole;
  model::Metadata metadata = whole ? whole->metadata : base.metadata();
  if (const auto found = metadata.find(model::kTorchKey); !whole && found != metadata.end()) {
    model::Json manifest = model::parse_object(found->second, model::kTorchKey);
    manifest.erase("tables");  // They are checksums of the old rows. A loader computes them anew.
    found->second = model::to_json_text(manifest);
  }
  // The layout comes from the file, whose tensors it must match whatever the delta says.
  if (model::has_layout(metadata) || model::has_layout(base.metadata()))
    model::set_layout(metadata, base.catalog().layout());
  return metadata;
}

}  // namespace

Changes patch(const std::string& base_path, const std::string& delta_path,
              const std::string& out_path) {
  const model::ModelRows base{model::Catalog(base_path)};
  const model::Delta delta(delta_path);
  const model::Checkpoint& checkpoint = base.catalog().checkpoint();
  const bool is_one_file = checkpoint.paths.size() == 1;
  require(is_one_file || !out_path.empty(), "a sharded checkpoint needs an OUT");
  Changes changes{.written = out_path.empty() ? checkpoint.paths[0] : out_path};
  if (!is_one_file) require_other_file(checkpoint, changes.written, "a part of the checkpoint");
  model::require_other_file({{}, {}, {delta_path}}, changes.written, "the delta");
  model::require_writable(changes.written);
  require_fitting_model(delta, delta_path, base);

  model::PendingTensors tensors;
  for (const auto& entry : checkpoint.tensors) {
    const model::Tensor& source = entry.second;
    tensors[entry.first] = {
        source.dtype, source.shape, source.bytes.size(),
        [&source](model::AtomicFile& file) { stream_copy(source, file, [](std::size_t) {}); }};
  }
  model::Digests results;
  for (const auto& [name, table] : base.tables()) {
    const bool is_covered = delta.covers(name);
    if (is_covered) changes.tables.push_back(replace_table(delta, table, tensors));
    if (table.kind != EntryKind::tensor)
      results[name] = is_covered ? delta.digests_of(name).result : table.digest();
  }
  model::write_safetensors(changes.written, tensors, patched_metadata(delta, base));
  changes.version = model::version_of(results);
  return changes;
}

}  // namespace quantjit::rewrite
