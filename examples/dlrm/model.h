// DLRM-DCNv2 on quantjit. A model file holds, each numbered from 0:
//
//   table.N               one embedding bag per sparse feature, which takes lengths
//   bottom.N, top.N       the two MLPs
//   cross.N.v, cross.N.w  each cross layer's low-rank factors
//
// and a tensor `lookups` with each table's usual number of lookups per sample.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include <quantjit/model_file.h>

namespace dlrm {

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
  /// Table-major, as in TorchRec.
  std::vector<std::int32_t> lengths;
  std::vector<std::int64_t> indices;
};

/// One per thread. It stops allocating once it has seen its largest batch.
struct Workspace {
  std::vector<float> features;
  std::vector<float> crossed;
  std::array<std::vector<float>, 2> hidden;
  std::vector<std::byte> scratch;
};

/// Threads may share it.
class Model {
 public:
  Model(const quantjit::ModelFile& file, const quantjit::LoadOptions& options);

  std::size_t dense_features() const { return bottom_.front().shape().inputs; }
  std::span<const quantjit::EmbeddingBag> tables() const { return tables_.bags(); }

  /// The click probabilities, which last until the workspace is used again.
  std::span<const float> score(const Request& request, Workspace& work) const;

 private:
  quantjit::EmbeddingBagCollection tables_;
  std::vector<quantjit::Linear> bottom_;
  std::vector<quantjit::Linear> cross_v_;
  std::vector<quantjit::Linear> cross_w_;
  std::vector<quantjit::Linear> top_;
};

/// The MLPerf shape, with random weights and at most this many rows per table.
void save_random_model(const std::string& path, std::size_t max_rows);

}  // namespace dlrm
