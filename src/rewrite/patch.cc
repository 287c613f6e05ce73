#include <algorithm>

#include "base/pages.h"
#include "model/delta.h"
#include "model/layout.h"
#include "model/model_rows.h"
#include "rewrite/rewrite.h"
#include "rewrite/table_stream.h"
#include "rows/row_digest.h"

namespace quantjit::rewrite {
namespace {

void require_fitting_model(const model::Delta& delta, const std::string& delta_path,
                           const model::ModelRows& base) {
  require(model::digest_of(base.fixed_parts()) == delta.record().rest, delta_path,
          " is for another model, which differs from this one in more than the rows of tables");
  std::map<std::string, std::uint64_t> digests;
  for (const auto& [name, table] : base.tables()) digests[name] = table.digest();
  delta.require_base(digests);
}

/// Returns by how much the table's digest has grown.
std::uint64_t write_patched(const model::MappedTable& table, const model::ChangedRows& changed,
                            model::AtomicFile& file) {
  const std::size_t stride = table.geometry.stride;
  const std::size_t width = table.geometry.row_bytes;
  std::uint64_t growth = 0;
  std::size_t next = 0;
  std::vector<std::uint8_t> piece;
  table.for_each_piece([&](std::size_t first, std::size_t end) {
    const model::Bytes old_rows =
        table.tensor->bytes.subspan(first * stride, (end - first) * stride);
    piece.assign(old_rows.begin(), old_rows.end());
    const std::size_t first_change = next;
    for (; next < changed.count() && changed.id(next) < end; ++next) {
      const std::uint64_t id = changed.id(next);
      const model::Bytes row = changed.rows.subspan(next * width, width);
      growth += row_digest(id, row) - row_digest(id, table.row(id));
      std::ranges::copy(row, &piece[(id - first) * stride]);
    }
    file.write(piece);
    release_mapped(changed.rows.subspan(first_change * width, (next - first_change) * width));
  });
  return growth;
}

model::PendingTensor patched_table(const model::Delta& delta, const std::string& name,
                                   const model::MappedTable& table,
                                   const model::ChangedRows& changed) {
  return {table.tensor->dtype, table.tensor->shape, table.tensor->bytes.size(),
          [&, changed](model::AtomicFile& file) {
            delta.require_result(name,
                                 delta.digests_of(name).base + write_patched(table, changed, file));
          }};
}

}  // namespace

Changes patch(const std::string& base_path, const std::string& delta_path,
              const std::string& out_path) {
  const model::ModelRows base{model::Catalog(base_path)};
  const model::Delta delta(delta_path);
  const model::Checkpoint& checkpoint = base.catalog().checkpoint();
  const bool is_one_file = checkpoint.paths.size() == 1;
  require(is_one_file || !out_path.empty(), "a sharded checkpoint needs an OUT");
  const std::string out = out_path.empty() ? checkpoint.paths[0] : out_path;
  if (!is_one_file) require_other_file(checkpoint, out, "a part of the checkpoint");
  model::require_other_file({{}, {}, {delta_path}}, out, "the delta");
  model::require_writable(out);
  require_fitting_model(delta, delta_path, base);

  model::PendingTensors tensors;
  for (const auto& entry : checkpoint.tensors) {
    const model::Tensor& source = entry.second;
    tensors[entry.first] = {
        source.dtype, source.shape, source.bytes.size(),
        [&source](model::AtomicFile& file) { stream_copy(source, file, [](std::size_t) {}); }};
  }
  std::vector<ChangedTable> report;
  for (const auto& [name, table] : base.tables()) {
    const model::ChangedRows changed =
        delta.changed_rows(name, table.rows, table.geometry.row_bytes, false);
    tensors[name] = patched_table(delta, name, table, changed);
    report.push_back({name, table.rows, changed.count()});
  }
  // The layout comes from the file, whose tensors it must match whatever the delta says.
  model::Metadata metadata = delta.record().metadata;
  if (model::has_layout(metadata) || model::has_layout(base.metadata()))
    model::set_layout(metadata, base.catalog().layout());
  model::write_safetensors(out, tensors, metadata);
  return {report, out};
}

}  // namespace quantjit::rewrite
