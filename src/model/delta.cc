#include "model/delta.h"

#include <algorithm>
#include <charconv>

#include "model/entry_parts.h"
#include "model/json.h"

namespace quantjit::model {
namespace {

constexpr const char* kDeltaKey = "quantjit.delta";
// A delta gets the oldest version that can express it. Version 3 has keyed tables, or only tables.
constexpr std::size_t kNewestDeltaVersion = 3;
// From version 2 on, the model's metadata may lie in this tensor.
constexpr const char* kMetadataTensor = "quantjit.metadata";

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

WholeModel parse_whole_model(const Json& json, const Checkpoint& file) {
  WholeModel whole{digest_in(json, "rest"), {}};
  const Json metadata =
      json.contains("metadata") ? object_in(json, "metadata") : metadata_in_tensor(file);
  for (const auto& item : metadata.items())
    whole.metadata[item.key()] = as_string(item.value(), "a metadata value");
  return whole;
}

DeltaRecord parse_delta_record(const Checkpoint& file) {
  require_of_file(file.metadata.size() == 1 && file.metadata[0].contains(kDeltaKey),
                  "it is not a delta; make one with `quantjit diff` or a DeltaWriter");
  const Json json = parse_object(file.metadata[0].find(kDeltaKey)->second, kDeltaKey);
  const std::size_t version = as_size(member(json, "version"), "version");
  require_of_file(version != 0 && version <= kNewestDeltaVersion, "it is a delta of version ",
                  version, ", and this quantjit reads up to version ", kNewestDeltaVersion,
                  "; upgrade quantjit");
  DeltaRecord record;
  for (const auto& item : object_in(json, "tables").items())
    record.tables[item.key()] = {digest_in(item.value(), "base"),
                                 digest_in(item.value(), "result")};
  if (version < 3 || json.contains("rest")) record.whole = parse_whole_model(json, file);
  return record;
}

bool rises(const IdList& ids) {
  for (std::size_t i = 1; i < ids.size(); ++i) {
    if (ids[i - 1] >= ids[i]) return false;
  }
  return true;
}

bool are_disjoint(const IdList& first, const IdList& second) {
  for (std::size_t i = 0, j = 0; i < first.size() && j < second.size();) {
    if (first[i] == second[j]) return false;
    ++(first[i] < second[j] ? i : j);
  }
  return true;
}

void require_fit(const ChangedRows& changed, const TableForm& form) {
  const IdList& ids = changed.ids;
  const std::size_t default_bytes = changed.default_row.bytes.size();
  require_of_file((ids.size() == 0 || changed.rows.shape == Shape{ids.size(), form.row_bytes}) &&
                      (default_bytes == 0 || default_bytes == form.row_bytes),
                  "the rows have the wrong form");
  require_of_file(rises(ids) && rises(changed.erased) && are_disjoint(ids, changed.erased),
                  "the ids do not rise, or are both stored and erased");
  const bool is_within =
      ids.size() == 0 || (ids[0] >= 0 && std::cmp_less(ids[ids.size() - 1], form.rows));
  require_of_file(form.is_keyed || is_within, "the ids do not lie within the table");
}

}  // namespace

Metadata encode_delta(const DeltaRecord& record, PendingTensors& tensors) {
  Json tables = Json::object();
  for (const auto& [name, digests] : record.tables)
    tables[name] = {{"base", digest_text(digests.base)}, {"result", digest_text(digests.result)}};
  Json json = {{"version", 1}, {"tables", tables}};
  if (record.whole) {
    json["rest"] = digest_text(record.whole->rest);
    // In the header, text is quoted twice, which can make it four times as long.
    const std::string text = to_json_text(record.whole->metadata);
    if (text.size() > kMaxHeaderBytes / 8) {
      json["version"] = 2;
      tensors[kMetadataTensor] =
          owning_tensor("U8", {text.size()}, std::vector(text.begin(), text.end()));
    } else {
      json["metadata"] = record.whole->metadata;
    }
  }
  if (!record.whole || record.has_keyed_tables) json["version"] = 3;
  return {{kDeltaKey, to_json_text(json)}};
}

Delta::Delta(Checkpoint file, std::string label)
    : label_(std::move(label)),
      file_(std::move(file)),
      record_(within(label_, [&] { return parse_delta_record(file_); })) {}

bool Delta::covers(const std::string& table) const {
  if (record_.whole) digests_of(table);
  return record_.tables.contains(table);
}

bool Delta::changes(const std::string& table) const {
  return digests_of(table).base != digests_of(table).result;
}

Tensor Delta::part(const std::string& name, const char* dtype, bool copies) const {
  const auto found = file_.tensors.find(name);
  if (found == file_.tensors.end()) return {};
  require_of_file(found->second.dtype == dtype, in_quotes(name), " is not ", dtype);
  return copies ? found->second.copy() : found->second;
}

ChangedRows Delta::changed_rows(const std::string& table, const TableForm& form,
                                bool copies) const {
  return within(concat(label_, " is damaged for ", in_quotes(table)), [&] {
    ChangedRows changed{{part(table + kDeltaIds, "I64", copies)},
                        part(table + kDeltaRows, "U8", copies)};
    if (form.is_keyed) {
      changed.erased = {part(table + kDeltaErased, "I64", copies)};
      changed.default_row = part(table + kDeltaDefault, "U8", true);
    }
    require_fit(changed, form);
    return changed;
  });
}

const TableDigests& Delta::digests_of(const std::string& table) const {
  const auto found = record_.tables.find(table);
  require(found != record_.tables.end(), label_, " is for another model, which has no table ",
          in_quotes(table));
  return found->second;
}

void Delta::require_base(const Digests& digests) const {
  const auto stale = std::ranges::find_if(
      digests, [&](const auto& table) { return table.second != digests_of(table.first).base; });
  if (stale == digests.end()) return;
  const bool is_applied = std::ranges::all_of(
      digests, [&](const auto& table) { return table.second == digests_of(table.first).result; });
  require(!is_applied, label_, " is already applied");
  fail(StatusCode::invalid_argument, label_, " does not start from the rows that ",
       in_quotes(stale->first),
       " holds: a delta was skipped or repeated, the table was updated, or it is another model's. "
       "Patch the model file with the earlier deltas. Restore the tables from it, or "
       "make a new session on it");
}

void Delta::require_result(const std::string& table, std::uint64_t digest) const {
  require_of_file(digest == digests_of(table).result, label_, " is damaged: its rows for ",
                  in_quotes(table), " do not give the recorded digest");
}

}  // namespace quantjit::model
