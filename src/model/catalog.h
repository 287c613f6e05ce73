// The entries of a model file, and the tensors that each kind of entry owns.
#pragma once

#include <quantjit/model_file.h>

#include "model/json.h"
#include "model/safetensors.h"

namespace quantjit::model {

// What the names of a keyed table's tensors add to that of its rows.
constexpr const char* kKeysPart = ".keys";
constexpr const char* kDefaultPart = ".default";

/// A checkpoint with its layout. Opening it checks each entry's record against the entry's tensors,
/// which are called its parts, so the loaders may rely on their types and shapes.
class Catalog {
 public:
  explicit Catalog(const std::string& path) : Catalog(read_checkpoint(path), path) {}
  /// Messages call the file `label`.
  Catalog(Checkpoint checkpoint, const std::string& label);

  const Checkpoint& checkpoint() const { return checkpoint_; }
  const Json& layout() const { return layout_; }
  const std::vector<ModelEntry>& entries() const { return entries_; }

  /// Fails unless there is an entry of this name and one of these kinds.
  const ModelEntry& entry(std::string_view name, EntryKind kind,
                          std::initializer_list<EntryKind> other_kinds = {}) const;
  /// The same for anything that can be loaded as a table.
  const ModelEntry& table_entry(std::string_view name) const {
    return entry(name, EntryKind::table, {EntryKind::keyed_table, EntryKind::tensor});
  }
  /// Null if the entry lacks this part.
  const Tensor* find_part(const ModelEntry& entry, std::string_view suffix) const;
  const Tensor& part(const ModelEntry& entry, std::string_view suffix) const;
  /// Of a table, or of a plain float matrix as one. Fails for any other tensor. For a keyed table,
  /// `rows` is the number of keys.
  TableSpec table_spec(const ModelEntry& table) const;

 private:
  ModelEntry checked_entry(const std::string& name, const Json& record) const;
  void require_part(const ModelEntry& entry, std::string_view suffix, std::string_view dtype,
                    const Shape& shape) const;
  // Each of these also fills in the entry's format and shape.
  void check_table(ModelEntry& entry, const Json& record) const;
  void check_keyed_rows(ModelEntry& entry, const TableSpec& spec) const;
  void check_linear(ModelEntry& entry, const Json& record) const;
  void check_convolution(ModelEntry& entry, const Json& record) const;
  void check_batch_norm(ModelEntry& entry, const Json& record) const;

  Checkpoint checkpoint_;
  Json layout_;
  std::vector<ModelEntry> entries_;
};

/// Fails for a tensor that is not fp32, fp16 or bf16, which the message calls `name`.
ConstFloatSpan float_view(const Tensor& tensor, std::string_view name);

/// The tensors that an entry may own are named by the entry's name plus one of these suffixes.
std::span<const std::string_view> part_suffixes(EntryKind kind);

/// The safetensors type and the shape in which a linear layer's weights are stored.
std::pair<std::string, Shape> linear_weight_form(const LinearShape& shape, WeightType type);

}  // namespace quantjit::model
