// Nodes that name the same entry of a model file share one plan. Otherwise a layer that a model
// calls in a loop would be packed once for each call, and a table copied for each of its readers.
#pragma once

#include <memory>
#include <string>

#include <quantjit/model_file.h>

#include "session_file.h"

namespace quantjit::onnx {

template <class Plan>
using Shared = std::shared_ptr<const Plan>;

/// The model file of one node. A kernel keeps this, so that later nodes find the file open.
class LoadedPlans {
 public:
  explicit LoadedPlans(const Node& node);

  Shared<Linear> linear(const std::string& entry) const;
  Shared<EmbeddingBag> embedding_bag(const std::string& entry) const;
  Shared<Conv2d> conv2d(const std::string& entry) const;
  Shared<BatchNorm> batch_norm(const std::string& entry) const;

 private:
  template <class Plan, class Load>
  Shared<Plan> find_or_load(const std::string& entry, const Load& load) const;

  std::shared_ptr<const SessionFile> source_;
  TableMemory memory_;
};

}  // namespace quantjit::onnx
