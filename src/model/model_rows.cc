#include "model/model_rows.h"

#include <charconv>
#include <filesystem>
#include <set>

#include "rows/row_digest.h"
#include "rows/table_spec.h"

namespace quantjit::model {
namespace {

constexpr std::size_t kPieceBytes = std::size_t{4} << 20;

bool holds_rows(const Catalog& catalog, const ModelEntry& entry) {
  return entry.kind == EntryKind::table || entry.kind == EntryKind::keyed_table ||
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
void add_torch_parts(Json manifest, Digests& parts) {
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

ModelRows::ModelRows(Catalog catalog) : catalog_(std::move(catalog)) {
  for (const ModelEntry& entry : catalog_.entries()) {
    if (holds_rows(catalog_, entry)) tables_.try_emplace(entry.name, catalog_, entry);
  }
}

Metadata ModelRows::metadata() const {
  Metadata all;
  for (const Metadata& shard : catalog_.checkpoint().metadata)
    all.insert(shard.begin(), shard.end());
  return all;
}

Digests ModelRows::fixed_parts() const {
  Digests parts;
  for (const auto& item : catalog_.layout().items())
    parts[item.key()] = text_digest(0, to_json_text(item.value()));
  std::set<const Tensor*> keyed;  // Of these, only the names are fixed.
  for (const auto& [name, table] : tables_) {
    if (table.is_keyed()) keyed.insert({table.tensor, table.keys, table.default_row});
  }
  for (const auto& [name, tensor] : catalog_.checkpoint().tensors) {
    std::uint64_t digest = text_digest(parts[name], tensor.dtype);
    if (keyed.contains(&tensor)) continue;
    for (const std::size_t size : tensor.shape) digest = mix_digest(digest, size);
    parts[name] = tables_.contains(name) ? digest : bytes_digest(digest, tensor);
  }
  const Metadata notes = metadata();
  if (const auto manifest = notes.find(kTorchKey); manifest != notes.end())
    add_torch_parts(parse_object(manifest->second, kTorchKey), parts);
  return parts;
}

std::uint64_t digest_of(const Digests& parts) {
  std::uint64_t sum = 0;
  for (const auto& [name, digest] : parts) sum += text_digest(digest, name);
  return sum;
}

std::string digest_text(std::uint64_t digest) {
  std::array<char, 16> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), digest, 16).ptr};
}

void require_other_file(const Checkpoint& model, const std::string& out, const char* reason) {
  for (const std::string& path : model.paths) {
    std::error_code missing;
    require(!std::filesystem::equivalent(path, out, missing), "the output would replace ", reason);
  }
}

}  // namespace quantjit::model
