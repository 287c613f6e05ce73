// DLRM-DCNv2 on quantjit. The model file is what `quantjit.torch.save` writes for TorchRec's
// DLRM_DCN with one feature per table.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include <quantjit/model_file.h>

namespace dlrm {

// The names of the entries, where # counts from 0. A table's own name follows its number.
constexpr const char* kTables = "sparse_arch.embedding_bag_collection.#.";
constexpr const char* kBottom = "dense_arch.model._mlp.#._linear";
constexpr const char* kCrossV = "inter_arch.crossnet.V_kernels.#";
constexpr const char* kCrossW = "inter_arch.crossnet.W_kernels.#";
constexpr const char* kTop = "over_arch.model.0._mlp.#._linear";
constexpr const char* kLastLayer = "over_arch.model.1";
/// An optional tensor with each table's usual number of lookups per sample.
constexpr const char* kLookupCounts = "lookups";

inline std::string numbered(std::string name, std::size_t number) {
  return name.replace(name.find('#'), 1, std::to_string(number));
}

inline void must(const quantjit::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <class T>
T must(quantjit::Result<T> result) {
  must(result.status());
  return *std::move(result);
}

struct Request {
  std::size_t batch = 0;
  std::vector<float> dense;
  /// As in TorchRec: the first table's bags for the whole batch, then the second table's.
  std::vector<std::int64_t> lengths;
  std::vector<std::int64_t> indices;
};

/// Buffers for one thread. It stops allocating once it has seen its largest batch.
struct Workspace {
  std::vector<float> features;
  std::vector<float> crossed;
  std::array<std::vector<float>, 2> hidden;
  std::vector<std::byte> scratch;
};

/// A loaded model. Threads may share it.
class Model {
 public:
  Model(const quantjit::ModelFile& file, const quantjit::LoadOptions& options);

  std::size_t dense_features() const { return bottom_.front().shape().inputs; }
  std::span<const quantjit::EmbeddingBag> tables() const { return tables_.bags(); }

  /// Returns each sample's click logit. The span is valid until the workspace is used again.
  std::span<const float> score(const Request& request, Workspace& work) const;

 private:
  quantjit::EmbeddingBagCollection tables_;
  std::vector<quantjit::Linear> bottom_;
  std::vector<quantjit::Linear> cross_v_;
  std::vector<quantjit::Linear> cross_w_;
  std::vector<quantjit::Linear> top_;
};

/// Writes a model of the MLPerf shape, with random weights and at most `max_rows` rows per table.
void save_random_model(const std::string& path, std::size_t max_rows);

}  // namespace dlrm
