#include "loaded_plans.h"

#include <map>
#include <mutex>
#include <tuple>

namespace quantjit::onnx {
namespace {

TableMemory memory_of(const Node& node) {
  const std::string memory = node.text("memory");
  if (memory == "resident") return TableMemory::resident;
  return memory == "mapped" ? TableMemory::mapped : TableMemory::huge_pages;
}

}  // namespace

LoadedPlans::LoadedPlans(const Node& node)
    : source_(session_file(node)), memory_(memory_of(node)) {}

// The map holds no plan alive, so the last session that uses one frees it. Loading happens outside
// the lock, since a table may take seconds; two sessions that race each get a copy.
template <class Plan, class Load>
Shared<Plan> LoadedPlans::find_or_load(const std::string& entry, const Load& load) const {
  using Key = std::tuple<std::string, TableMemory, std::string>;
  static std::mutex mutex;
  static std::map<Key, std::weak_ptr<const Plan>> plans;
  const Key key{source_->version, memory_, entry};
  std::unique_lock lock(mutex);
  if (Shared<Plan> plan = plans[key].lock()) return plan;
  lock.unlock();
  auto plan = std::make_shared<const Plan>(must(load(source_->file)));
  lock.lock();
  std::erase_if(plans, [](const auto& known) { return known.second.expired(); });
  plans[key] = plan;
  return plan;
}

Shared<Linear> LoadedPlans::linear(const std::string& entry) const {
  return find_or_load<Linear>(entry, [&](const ModelFile& file) { return file.linear(entry); });
}

Shared<EmbeddingBag> LoadedPlans::embedding_bag(const std::string& entry) const {
  return find_or_load<EmbeddingBag>(
      entry, [&](const ModelFile& file) { return file.embedding_bag(entry, {memory_}); });
}

Shared<Conv2d> LoadedPlans::conv2d(const std::string& entry) const {
  return find_or_load<Conv2d>(entry, [&](const ModelFile& file) { return file.conv2d(entry); });
}

Shared<BatchNorm> LoadedPlans::batch_norm(const std::string& entry) const {
  return find_or_load<BatchNorm>(entry,
                                 [&](const ModelFile& file) { return file.batch_norm(entry); });
}

}  // namespace quantjit::onnx
