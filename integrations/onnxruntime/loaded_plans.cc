#include "loaded_plans.h"

#include <map>
#include <mutex>
#include <tuple>

#include "model_beside.h"

namespace quantjit::onnx {
namespace {

TableMemory memory_of(const Node& node) {
  const std::string memory = node.text("memory");
  if (memory == "resident") return TableMemory::resident;
  return memory == "huge_pages" ? TableMemory::huge_pages : TableMemory::mapped;
}

}  // namespace

LoadedPlans::LoadedPlans(const Node& node)
    : path_(model_beside(node)),
      file_(must(ModelFile::open(path_))),
      export_(node.text("export")),
      memory_(memory_of(node)) {
  if (file_.metadata("quantjit.export") != export_)
    throw std::runtime_error(path_ + " was not exported together with this graph");
}

// The map holds no plan alive, so the last session that uses one frees it. Loading happens outside
// the lock, since a table may take seconds; two sessions that race each get a copy.
template <class Plan, class Load>
Shared<Plan> LoadedPlans::find_or_load(const std::string& entry, const Load& load) const {
  using Key = std::tuple<std::string, std::string, TableMemory, std::string>;
  static std::mutex mutex;
  static std::map<Key, std::weak_ptr<const Plan>> plans;
  const Key key{path_, export_, memory_, entry};
  std::unique_lock lock(mutex);
  if (Shared<Plan> plan = plans[key].lock()) return plan;
  lock.unlock();
  auto plan = std::make_shared<const Plan>(must(load()));
  lock.lock();
  std::erase_if(plans, [](const auto& known) { return known.second.expired(); });
  plans[key] = plan;
  return plan;
}

Shared<Linear> LoadedPlans::linear(const std::string& entry) const {
  return find_or_load<Linear>(entry, [&] { return file_.linear(entry); });
}

Shared<EmbeddingBag> LoadedPlans::embedding_bag(const std::string& entry) const {
  return find_or_load<EmbeddingBag>(entry, [&] { return file_.embedding_bag(entry, {memory_}); });
}

Shared<Conv2d> LoadedPlans::conv2d(const std::string& entry) const {
  return find_or_load<Conv2d>(entry, [&] { return file_.conv2d(entry); });
}

Shared<BatchNorm> LoadedPlans::batch_norm(const std::string& entry) const {
  return find_or_load<BatchNorm>(entry, [&] { return file_.batch_norm(entry); });
}

}  // namespace quantjit::onnx
