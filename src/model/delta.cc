#include "model/delta.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "model/entry_parts.h"
#include "model/json.h"
#include "ref/floats.h"

namespace quantjit::model {
namespace {

constexpr const char* kDeltaKey = "quantjit.delta";
constexpr std::size_t kNewestDeltaVersion = 2;
// Version 2 has the model's metadata in this tensor. Only a delta that needs it gets that version.
constexpr const char* kMetadataTensor = "quantjit.metadata";

// Many JSON readers keep only 53 bits of a number, so digests are written as text.
std::string digest_text(std::uint64_t digest) {
  std::array<char, 16> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), digest, 16).ptr};
}

std::uint64_t digest_in(const Json& object, const char* key) {
  const std::string& text = as_string(member(object, key), key);
  std::uint64_t digest = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), digest, 16);
  require_of_file(error == std::errc() && end == text.data() + text.size(), key,
                  " is not a digest");
  return digest;
}

const Json& object_in(const Json& object, const char* key) {
  const Json& value = member(object, key);
  require_of_file(value.is_object(), key, " is not an object");
  return value;
}

Json metadata_in_tensor(const Checkpoint& file) {
  const auto found = file.tensors.find(kMetadataTensor);
  require_of_file(found != file.tensors.end() && found->second.bytes.size() <= kMaxHeaderBytes,
                  "the tensor ", kMetadataTensor, " is missing or too large");
  return parse_object(found->second.file->text(found->second.bytes), kMetadataTensor);
}

DeltaRecord parse_delta_record(const Checkpoint& file) {
  require_of_file(file.metadata.size() == 1 && file.metadata[0].contains(kDeltaKey),
                  "it is not a delta; make one with `quantjit diff`");
  const Json json = parse_object(file.metadata[0].find(kDeltaKey)->second, kDeltaKey);
  const std::size_t version = as_size(member(json, "version"), "version");
  require_of_file(version != 0 && version <= kNewestDeltaVersion, "it is a delta of version ",
                  version, ", and this quantjit reads up to version ", kNewestDeltaVersion,
                  "; upgrade quantjit");
  DeltaRecord record{{}, digest_in(json, "rest"), {}};
  for (const auto& item : object_in(json, "tables").items())
    record.tables[item.key()] = {digest_in(item.value(), "base"),
                                 digest_in(item.value(), "result")};
  const Json metadata = version == 1 ? object_in(json, "metadata") : metadata_in_tensor(file);
  for (const auto& item : metadata.items())
    record.metadata[item.key()] = as_string(item.value(), "a metadata value");
  return record;
}

}  // namespace

Metadata encode_delta(const DeltaRecord& record, PendingTensors& tensors) {
  Json tables = Json::object();
  for (const auto& [name, digests] : record.tables)
    tables[name] = {{"base", digest_text(digests.base)}, {"result", digest_text(digests.result)}};
  Json json = {{"version", 1}, {"tables", tables}, {"rest", digest_text(record.rest)}};
  // In the header, text is quoted twice, which can make it four times as long.
  if (const std::string text = to_json_text(record.metadata); text.size() > kMaxHeaderBytes / 8) {
    json["version"] = 2;
    tensors[kMetadataTensor] =
        owning_tensor("U8", {text.size()}, std::vector(text.begin(), text.end()));
  } else {
    json["metadata"] = record.metadata;
  }
  return {{kDeltaKey, to_json_text(json)}};
}

std::uint64_t ChangedRows::id(std::size_t i) const {
  return ref::load<std::uint64_t>(ids.data(), i);
}

Delta::Delta(const std::string& path)
    : path_(path),
      file_(read_checkpoint(path)),
      record_(within(path, [&] { return parse_delta_record(file_); })) {}

bool Delta::changes(const std::string& table) const {
  return digests_of(table).base != digests_of(table).result;
}

ChangedRows Delta::changed_rows(const std::string& table, std::size_t rows, std::size_t row_bytes,
                                bool copies) const {
  const auto ids = file_.tensors.find(concat(table, kDeltaIds));
  const auto values = file_.tensors.find(concat(table, kDeltaRows));
  if (ids == file_.tensors.end() || values == file_.tensors.end()) return {};
  const Tensor numbers = copies ? ids->second.copy() : ids->second;
  const Tensor contents = copies ? values->second.copy() : values->second;
  ChangedRows changed{numbers.bytes, contents.bytes, {numbers.owner, contents.owner}};
  require_of_file(ids->second.dtype == "I64" && values->second.dtype == "U8" &&
                      values->second.shape == Shape{changed.count(), row_bytes},
                  path_, " is damaged: the rows for ", in_quotes(table), " have the wrong form");
  for (std::size_t i = 0; i < changed.count(); ++i) {
    if (changed.id(i) < rows && (i == 0 || changed.id(i - 1) < changed.id(i))) continue;
    fail(StatusCode::bad_file, path_, " is damaged: the ids for ", in_quotes(table),
         " do not rise within the table");
  }
  return changed;
}

const TableDigests& Delta::digests_of(const std::string& table) const {
  const auto found = record_.tables.find(table);
  require(found != record_.tables.end(), path_, " is for another model, which has no table ",
          in_quotes(table));
  return found->second;
}

void Delta::require_base(const std::map<std::string, std::uint64_t>& digests) const {
  const auto stale = std::ranges::find_if(
      digests, [&](const auto& table) { return table.second != digests_of(table.first).base; });
  if (stale == digests.end()) return;
  const bool is_applied = std::ranges::all_of(
      digests, [&](const auto& table) { return table.second == digests_of(table.first).result; });
  require(!is_applied, path_, " is already applied");
  fail(StatusCode::invalid_argument, path_, " does not start from the rows that ",
       in_quotes(stale->first),
       " holds: a delta was skipped or repeated, the table was updated, or it is another model's");
}

void Delta::require_result(const std::string& table, std::uint64_t digest) const {
  require_of_file(digest == digests_of(table).result, path_, " is damaged: its rows for ",
                  in_quotes(table), " do not give the recorded digest");
}

}  // namespace quantjit::model
