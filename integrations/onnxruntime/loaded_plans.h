// Nodes that name the same entry of a model file share one plan. Otherwise a layer that a model
// calls in a loop would be packed once for each call, and a table copied for each of its readers.
#pragma once

#include <memory>
#include <string>

#include <quantjit/model_file.h>

#include "live_export.h"

namespace quantjit::onnx {

template <class Plan>
using Shared = std::shared_ptr<const Plan>;

/// A plan for lookups, with what it shares.
struct LoadedBag {
  EmbeddingBag bag;
  Shared<EmbeddingBag> stored = {};             ///< Held so that other nodes find the table.
  std::atomic<std::size_t>* skipped = nullptr;  ///< Only a live export counts.

  void count_skipped(std::size_t count) const {
    if (skipped != nullptr && count != 0) skipped->fetch_add(count, std::memory_order_relaxed);
  }
};

/// The model file of one node. A kernel keeps this, so that later nodes find the file open.
class LoadedPlans {
 public:
  explicit LoadedPlans(const Node& node);

  Shared<Linear> linear(const std::string& entry) const;
  /// The result may be used as long as this object lives.
  LoadedBag embedding_bag(const std::string& entry) const;
  Shared<Conv2d> conv2d(const std::string& entry) const;
  Shared<BatchNorm> batch_norm(const std::string& entry) const;

 private:
  template <class Plan, class Load>
  Shared<Plan> find_or_load(const std::string& entry, const Load& load) const;
  LoadedBag stored_bag(const std::string& entry) const;

  std::shared_ptr<const SessionFile> source_;
  TableMemory memory_;
  std::shared_ptr<LiveExport> live_;  ///< Null unless the export is live.
};

}  // namespace quantjit::onnx
