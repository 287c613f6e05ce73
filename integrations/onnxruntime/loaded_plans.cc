#include "loaded_plans.h"

#include <map>
#include <mutex>
#include <sstream>
#include <tuple>

namespace quantjit::onnx {
namespace {

TableMemory memory_of(const Node& node) {
  const std::string memory = node.text("memory");
  if (memory == "resident") return TableMemory::resident;
  return memory == "mapped" ? TableMemory::mapped : TableMemory::huge_pages;
}

template <class Enum>
void read_enumerator(std::istream& text, Enum& value) {
  int number = 0;
  text >> number;
  value = static_cast<Enum>(number);
}

/// The text has the numbers of six enumerators, and then the padding index if there is one.
EmbeddingBagOptions with_options(EmbeddingBagOptions options, std::string_view numbers) {
  std::istringstream text{std::string(numbers)};
  const auto read_all = [&](auto&... fields) { (read_enumerator(text, fields), ...); };
  read_all(options.mode, options.offsets, options.weights, options.pruning, options.on_bad_index,
           options.ids);
  require(!text.fail(), "the model file's options of a lookup are damaged");
  std::int64_t padding = 0;
  options.padding_idx = text >> padding ? std::optional(padding) : std::nullopt;
  return options;
}

}  // namespace

LoadedPlans::LoadedPlans(const Node& node)
    : source_(session_file(node)),
      memory_(memory_of(node)),
      live_(node.text("memory") == "live" ? LiveExport::serving(node, *source_) : nullptr) {}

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

LoadedBag LoadedPlans::stored_bag(const std::string& entry) const {
  if (live_) {
    require(live_->tables().contains(entry), "the model file lacks a node's table");
    LiveExport::Table& table = live_->tables().at(entry);
    return {table.bag, nullptr, &table.skipped};
  }
  const Shared<EmbeddingBag> bag = find_or_load<EmbeddingBag>(
      entry, [&](const ModelFile& file) { return file.embedding_bag(entry, {memory_}); });
  return {*bag, bag};
}

// A table that is read in a second way, such as pooled and unpooled, is still stored once. The
// metadata then has the name of its entry, and the other options.
LoadedBag LoadedPlans::embedding_bag(const std::string& entry) const {
  const ModelFile& file = source_->file;
  const auto table = file.metadata("quantjit.table_of." + entry);
  if (!table) return stored_bag(entry);
  LoadedBag loaded = stored_bag(std::string(*table));
  const std::string_view numbers = file.metadata("quantjit.options_of." + entry).value_or("");
  loaded.bag =
      must(EmbeddingBag::create(loaded.bag.table(), with_options(loaded.bag.options(), numbers)));
  return loaded;
}

Shared<Conv2d> LoadedPlans::conv2d(const std::string& entry) const {
  return find_or_load<Conv2d>(entry, [&](const ModelFile& file) { return file.conv2d(entry); });
}

Shared<BatchNorm> LoadedPlans::batch_norm(const std::string& entry) const {
  return find_or_load<BatchNorm>(entry,
                                 [&](const ModelFile& file) { return file.batch_norm(entry); });
}

}  // namespace quantjit::onnx
