// A table's digest is a sum over its rows. So with the digest of each row, a writer can tell what a
// change leads to without the old rows.
#include <unordered_map>

#include "base/checks.h"
#include "model/access.h"
#include "model/entry_parts.h"
#include "rows/live/update.h"
#include "rows/row_digest.h"

namespace quantjit {

/// One table as the last delta left it, and its changes since.
class TrackedTable {
  using Row = std::vector<std::uint8_t>;

 public:
  explicit TrackedTable(const model::StoredTable& stored)
      : spec_(stored.spec),
        kind_(stored.kind),
        width_(stored.geometry.row_bytes),
        is_listed_(kind_ != EntryKind::tensor),
        digest_(stored.digest_without_rows()),
        default_(stored.read_default()) {
    is_keyed() ? by_key_.reserve(spec_.rows) : by_number_.reserve(spec_.rows);
    for (model::StoredTable::Cursor file(stored); !file.is_done(); file.advance()) {
      const std::uint64_t own = digest_of(file.id(), file.row());
      digest_ += own;
      is_keyed() ? void(by_key_.emplace(file.id(), own)) : by_number_.push_back(own);
    }
  }

  const TableSpec& spec() const { return spec_; }
  bool is_keyed() const { return kind_ == EntryKind::keyed_table; }
  bool is_plain_matrix() const { return kind_ == EntryKind::tensor; }
  /// A plain matrix may be a dense layer, so deltas name it only once it has been updated.
  bool is_listed() const { return is_listed_; }

  void update(IndexSpan ids, ConstFloatSpan weights, const UpdateOptions& options) {
    const auto numbers = checked_row_numbers(ids, spec_, is_keyed(), options);
    const auto rows = quantized_rows(weights, numbers.size(), spec_, options);
    is_listed_ = true;
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      const std::uint8_t* row = rows.get() + i * width_;
      changes_[static_cast<std::int64_t>(numbers[i])] = Row(row, row + width_);
    }
  }

  void erase(IndexSpan keys) {
    require(is_keyed(), "only a keyed table can erase");
    for (const std::uint64_t key : checked_row_numbers(keys, spec_, true))
      changes_[static_cast<std::int64_t>(key)].clear();
  }

  void update_default(ConstFloatSpan weights, const UpdateOptions& options) {
    require(!default_.empty(), "the table has no default row");
    validate(options);
    const auto row = quantized_rows(weights, 1, spec_, options);
    new_default_.assign(row.get(), row.get() + width_);
  }

  /// Adds the changes to a delta's tensors, and makes sure that `accept` needs no memory.
  model::TableDigests describe(const std::string& name, model::PendingTensors& tensors) {
    std::vector<std::int64_t> ids;
    std::vector<std::int64_t> erased;
    Row rows;
    result_ = digest_;
    for (const auto& [id, row] : changes_) {
      const std::uint64_t old = digest_at(id);
      if (digest_of(id, row) == old) continue;
      result_ += digest_of(id, row) - old;
      (row.empty() ? erased : ids).push_back(id);
      rows.insert(rows.end(), row.begin(), row.end());
    }
    const auto add = [&](const char* suffix, const char* dtype, model::Shape shape, auto& values) {
      if (!values.empty())
        tensors[name + suffix] = model::owning_tensor(dtype, std::move(shape), std::move(values));
    };
    add(model::kDeltaRows, "U8", {ids.size(), width_}, rows);
    add(model::kDeltaIds, "I64", {ids.size()}, ids);
    add(model::kDeltaErased, "I64", {erased.size()}, erased);
    if (Row row = new_default_; !row.empty()) {
      result_ += default_row_digest(row) - default_row_digest(default_);
      add(model::kDeltaDefault, "U8", {width_}, row);
    }
    return {digest_, result_};
  }

  /// The described changes have been written.
  void accept() noexcept {
    for (const auto& [id, row] : changes_)
      row.empty() ? void(by_key_.erase(id)) : void(digest_at(id) = digest_of(id, row));
    changes_.clear();
    if (!new_default_.empty()) default_ = std::exchange(new_default_, {});
    digest_ = result_;
  }

 private:
  static std::uint64_t digest_of(std::int64_t id, model::Bytes row) {
    return row.empty() ? 0 : row_digest(static_cast<std::uint64_t>(id), row);
  }
  /// An unknown key gets an entry of 0.
  std::uint64_t& digest_at(std::int64_t id) {
    return is_keyed() ? by_key_[id] : by_number_[static_cast<std::size_t>(id)];
  }

  TableSpec spec_;
  EntryKind kind_;
  std::size_t width_;
  bool is_listed_;
  std::uint64_t digest_;
  std::uint64_t result_ = 0;
  std::vector<std::uint64_t> by_number_;
  std::unordered_map<std::int64_t, std::uint64_t> by_key_;
  std::map<std::int64_t, Row> changes_;  ///< An empty row erases its key.
  Row default_;
  Row new_default_;
};

struct DeltaWriter::Impl {
  TrackedTable& table(std::string_view name) {
    const auto found = tables.find(name);
    if (found != tables.end()) return found->second;
    std::string names;
    for (const auto& [known, table] : tables) {
      if (table.is_listed())
        names += concat(names.empty() ? "; it has " : ", ", model::in_quotes(known));
    }
    fail(StatusCode::invalid_argument, "the model has no table ", model::in_quotes(name), names);
  }

  std::map<std::string, TrackedTable, std::less<>> tables;
  model::Checkpoint base_paths;  ///< It has only the paths, so the file is not kept open.
};

DeltaWriter::DeltaWriter(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
DeltaWriter::~DeltaWriter() = default;
DeltaWriter::DeltaWriter(DeltaWriter&& other) noexcept = default;
DeltaWriter& DeltaWriter::operator=(DeltaWriter&& other) noexcept = default;

DeltaWriter::Impl& DeltaWriter::contents() const {
  require(impl_ != nullptr, "the writer has been moved from");
  return *impl_;
}

Result<DeltaWriter> DeltaWriter::create(const ModelFile& base) {
  return guarded([&] {
    const model::ModelRows rows(catalog_of(base));
    auto impl = std::make_unique<Impl>();
    for (const auto& [name, table] : rows.tables()) impl->tables.emplace(name, table);
    impl->base_paths.paths = rows.catalog().checkpoint().paths;
    return DeltaWriter(std::move(impl));
  });
}

Status DeltaWriter::update(std::string_view table, IndexSpan ids, ConstFloatSpan weights,
                           const UpdateOptions& options) {
  return guarded([&] { contents().table(table).update(ids, weights, options); });
}

Status DeltaWriter::erase(std::string_view table, IndexSpan keys) {
  return guarded([&] { contents().table(table).erase(keys); });
}

Status DeltaWriter::update_default(std::string_view table, ConstFloatSpan weights,
                                   const UpdateOptions& options) {
  return guarded([&] { contents().table(table).update_default(weights, options); });
}

Result<TableSpec> DeltaWriter::spec(std::string_view table) const {
  return guarded([&] { return contents().table(table).spec(); });
}

Result<std::string> DeltaWriter::write(const std::string& path) {
  return guarded([&] {
    model::require_other_file(contents().base_paths, path, "the model with the delta");
    model::DeltaRecord record;
    model::PendingTensors tensors;
    model::Digests results;
    for (auto& [name, table] : contents().tables) {
      const model::TableDigests digests = table.describe(name, tensors);
      if (table.is_listed()) record.tables[name] = digests;
      if (!table.is_plain_matrix()) results[name] = digests.result;
    }
    std::string version = model::version_of(results);
    const model::Metadata metadata = model::encode_delta(record, tensors);
    model::write_safetensors(path, tensors, metadata);
    for (auto& table : contents().tables) table.second.accept();
    return version;
  });
}

}  // namespace quantjit
