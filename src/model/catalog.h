#pragma once

#include "model/layout.h"

namespace quantjit::model {

/// A checkpoint with its layout, whose entries have been checked against the tensors.
class Catalog {
 public:
  explicit Catalog(const std::string& path);

  const Checkpoint& checkpoint() const { return checkpoint_; }
  const Json& layout() const { return layout_; }
  const std::vector<ModelEntry>& entries() const { return entries_; }

  /// Fails unless there is an entry of this name and one of these kinds.
  const ModelEntry& entry(std::string_view name, EntryKind kind,
                          std::optional<EntryKind> other_kind = {}) const;
  /// Null if the entry lacks this part.
  const Tensor* find_part(const ModelEntry& entry, std::string_view suffix) const;
  const Tensor& part(const ModelEntry& entry, std::string_view suffix) const;

 private:
  ModelEntry describe_entry(const std::string& name, const Json& record) const;
  void require_part(const ModelEntry& entry, std::string_view suffix, std::string_view dtype,
                    const Shape& shape) const;
  void check_table(ModelEntry& entry, const Json& record) const;
  void check_linear(ModelEntry& entry, const Json& record) const;
  void check_convolution(ModelEntry& entry, const Json& record) const;
  void check_batch_norm(ModelEntry& entry, const Json& record) const;

  Checkpoint checkpoint_;
  Json layout_;
  std::vector<ModelEntry> entries_;
};

/// The type and shape in which a linear layer's weights are stored.
std::pair<std::string, Shape> linear_weight_form(const LinearShape& shape, WeightType type);

}  // namespace quantjit::model
