#include "live_export.h"

#include "kernels.h"

namespace quantjit::onnx {
namespace {

class ControlKernel final : public Kernel {
 public:
  explicit ControlKernel(const Node& node) : export_(LiveExport::of(node, *session_file(node))) {}

  void run(Call& call) const override {
    call.output_text(export_->apply(call.input(1).bytes()), 0);
    auto count = call.output<std::int64_t>({as_dimension(export_->tables().size())}, 1).begin();
    for (const auto& table : export_->tables()) *count++ = as_dimension(table.second.skipped);
  }

 private:
  std::shared_ptr<LiveExport> export_;
};

}  // namespace

std::shared_ptr<LiveExport> LiveExport::of(const Node& node, const SessionFile& source) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<LiveExport>> exports;
  std::unique_lock lock(mutex);
  std::erase_if(exports, [](const auto& known) { return known.second.expired(); });
  auto& known = exports[node.text("live")];
  std::shared_ptr<LiveExport> shared = known.lock();
  if (!shared) known = shared = std::make_shared<LiveExport>();
  lock.unlock();
  shared->join(source);
  return shared;
}

std::shared_ptr<LiveExport> LiveExport::serving(const Node& node, const SessionFile& source) {
  const std::shared_ptr<LiveExport> shared = of(node, source);
  ++shared->serving_nodes_;
  return {shared.get(), [shared](LiveExport* live) { --live->serving_nodes_; }};
}

// Only a change of the tables' own file may replace their rows. Another copy of it with other rows
// is probably meant to be served beside them.
void LiveExport::join(const SessionFile& source) {
  const std::lock_guard lock(mutex_);
  if (file_version_.empty()) {
    load(source.file);
  } else if (source.version != file_version_) {
    const std::string rows = must(source.file.rows_version());
    if (source.path.empty() || source.path != file_path_) {
      require(rows == file_rows_version_ || rows == must(rows_version(named_)),
              "this process already serves another copy of this live export, with other rows; "
              "close its sessions, or export the model anew for each set of rows");
      return;
    }
    must(source.file.restore(named_));
  } else {
    file_path_ = source.path;  // Its folder may have been renamed.
    return;
  }
  file_rows_version_ = must(rows_version(named_));
  file_path_ = source.path;
  file_version_ = source.version;
}

void LiveExport::load(const ModelFile& file) {
  named_.clear();
  tables_.clear();
  for (const ModelEntry& entry : file.entries()) {
    if (entry.kind != EntryKind::table && entry.kind != EntryKind::keyed_table) continue;
    const EmbeddingBag bag = must(file.embedding_bag(entry.name, {TableMemory::live}));
    named_[entry.name] = &tables_.try_emplace(entry.name, bag).first->second.rows;
  }
}

std::string LiveExport::apply(std::span<const std::uint8_t> delta) {
  require(serving_nodes_ != 0,
          "no session in this process serves the graph that was exported with this control graph");
  const std::lock_guard lock(mutex_);
  if (!delta.empty()) must(apply_delta_bytes(delta, named_));
  return must(rows_version(named_));
}

std::unique_ptr<Kernel> make_control_kernel(const Node& node) {
  return std::make_unique<ControlKernel>(node);
}

}  // namespace quantjit::onnx
