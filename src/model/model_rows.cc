#include "model/model_rows.h"

#include <filesystem>

#include "base/pages.h"
#include "rows/row_digest.h"
#include "rows/table_spec.h"

namespace quantjit::model {
namespace {

constexpr std::size_t kPieceBytes = std::size_t{4} << 20;

bool holds_rows(const Catalog& catalog, const ModelEntry& entry) {
  return entry.kind == EntryKind::table ||
         (entry.kind == EntryKind::tensor &&
          guarded([&] { checked_geometry(catalog.table_spec(entry)); }).ok());
}

std::uint64_t text_digest(std::uint64_t seed, const std::string& text) {
  return row_digest(seed, {reinterpret_cast<const std::uint8_t*>(text.data()), text.size()});
}

std::uint64_t bytes_digest(std::uint64_t digest, const Tensor& tensor) {
  std::vector<std::uint8_t> piece;
  for (Bytes bytes = tensor.bytes; !bytes.empty();) {
    piece.resize(std::min(bytes.size(), kPieceBytes));
    tensor.file->read(bytes.first(piece.size()), piece.data());
    digest = row_digest(digest, piece);
    bytes = bytes.subspan(piece.size());
  }
  return digest;
}

/// All of the manifest counts but its checksums of weights, which change with the rows.
void add_torch_parts(Json manifest, std::map<std::string, std::uint64_t>& parts) {
  manifest.erase("tables");
  manifest.erase("identity");
  for (const auto& section : manifest.items()) {
    if (!section.value().is_object()) continue;
    for (const auto& item : section.value().items()) {
      Json& record = item.value();
      if (record.contains("tie") && record["tie"].is_object()) record["tie"].erase("digest");
      parts[concat("the ", section.key(), " of ", item.key().empty() ? "the model" : item.key())] =
          text_digest(0, to_json_text(record));
    }
  }
}

}  // namespace

void MappedTable::for_each_piece(const std::function<void(std::size_t, std::size_t)>& visit) const {
  const std::size_t step = std::max<std::size_t>(kPieceBytes / geometry.stride, 1);
  for (std::size_t first = 0; first < rows; first += step) {
    const std::size_t end = std::min(rows, first + step);
    visit(first, end);
    release(first, end);
  }
}

void MappedTable::release(std::size_t first, std::size_t end) const {
  release_mapped(tensor->bytes.subspan(first * geometry.stride, (end - first) * geometry.stride));
}

std::uint64_t MappedTable::digest() const {
  std::uint64_t sum = format_digest(geometry);
  std::vector<std::uint8_t> piece;
  for_each_piece([&](std::size_t first, std::size_t end) {
    piece.resize((end - first) * geometry.stride);
    tensor->file->read(tensor->bytes.subspan(first * geometry.stride, piece.size()), piece.data());
    for (std::size_t i = first; i < end; ++i)
      sum += row_digest(i, Bytes(piece).subspan((i - first) * geometry.stride, geometry.row_bytes));
  });
  return sum;
}

ModelRows::ModelRows(Catalog catalog) : catalog_(std::move(catalog)) {
  for (const ModelEntry& entry : catalog_.entries()) {
    if (!holds_rows(catalog_, entry)) continue;
    const TableSpec spec = catalog_.table_spec(entry);
    tables_[entry.name] = {&catalog_.part(entry, ""), spec.rows, ref::geometry_of(spec)};
  }
}

Metadata ModelRows::metadata() const {
  Metadata all;
  for (const Metadata& shard : catalog_.checkpoint().metadata)
    all.insert(shard.begin(), shard.end());
  return all;
}

std::map<std::string, std::uint64_t> ModelRows::fixed_parts() const {
  std::map<std::string, std::uint64_t> parts;
  for (const auto& item : catalog_.layout().items())
    parts[item.key()] = text_digest(0, to_json_text(item.value()));
  for (const auto& [name, tensor] : catalog_.checkpoint().tensors) {
    std::uint64_t digest = text_digest(parts[name], tensor.dtype);
    for (const std::size_t size : tensor.shape) digest = mix_digest(digest, size);
    parts[name] = tables_.contains(name) ? digest : bytes_digest(digest, tensor);
  }
  const Metadata notes = metadata();
  if (const auto manifest = notes.find(kTorchKey); manifest != notes.end())
    add_torch_parts(parse_object(manifest->second, kTorchKey), parts);
  return parts;
}

std::uint64_t digest_of(const std::map<std::string, std::uint64_t>& parts) {
  std::uint64_t sum = 0;
  for (const auto& [name, digest] : parts) sum += text_digest(digest, name);
  return sum;
}

void require_other_file(const Checkpoint& model, const std::string& out, const char* reason) {
  for (const std::string& path : model.paths) {
    std::error_code missing;
    require(!std::filesystem::equivalent(path, out, missing), "the output would replace ", reason);
  }
}

}  // namespace quantjit::model
