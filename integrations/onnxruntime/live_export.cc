#include "live_export.h"

#include "kernels.h"

namespace quantjit::onnx {
namespace {

/// At a delta each second, these cover a day.
constexpr std::size_t kRememberedVersions = 100'000;

class ControlKernel final : public Kernel {
 public:
  explicit ControlKernel(const Node& node) : export_(LiveExport::of(*session_file(node))) {}

  void run(Call& call) const override {
    call.output_text(export_->apply(call.input(1).bytes()), 0);
    auto count = call.output<std::int64_t>({as_dimension(export_->tables().size())}, 1).begin();
    for (const auto& table : export_->tables()) *count++ = as_dimension(table.second.skipped);
  }

 private:
  std::shared_ptr<LiveExport> export_;
};

}  // namespace

std::shared_ptr<LiveExport> LiveExport::of(const SessionFile& source) {
  static std::mutex mutex;
  static std::map<std::pair<std::string, std::string>, std::weak_ptr<LiveExport>> exports;
  std::unique_lock lock(mutex);
  std::erase_if(exports, [](const auto& known) { return known.second.expired(); });
  auto& known = exports[{std::string(*source.file.metadata("quantjit.export")), source.path}];
  std::shared_ptr<LiveExport> shared = known.lock();
  if (!shared) known = shared = std::make_shared<LiveExport>();
  lock.unlock();
  shared->join(source);
  return shared;
}

// A file that was patched with deltas which this process has applied too is behind the tables, or
// level with them. Any other file is ahead, as after a missed delta or a new export.
void LiveExport::join(const SessionFile& source) {
  const std::lock_guard lock(mutex_);
  if (source.version == file_version_) return;
  if (versions_.empty()) {
    load(source.file);
  } else if (std::ranges::count(versions_, must(source.file.rows_version())) == 0) {
    must(source.file.restore(named_));
  }
  note_version();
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

void LiveExport::note_version() {
  std::string version = must(rows_version(named_));
  if (versions_.empty() || version != versions_.back()) versions_.push_back(std::move(version));
  // The first is that of the file, which may never be patched.
  if (versions_.size() > kRememberedVersions) versions_.erase(versions_.begin() + 1);
}

std::string LiveExport::apply(std::span<const std::uint8_t> delta) {
  const std::lock_guard lock(mutex_);
  if (!delta.empty()) must(apply_delta_bytes(delta, named_));
  note_version();
  return versions_.back();
}

std::unique_ptr<Kernel> make_control_kernel(const Node& node) {
  return std::make_unique<ControlKernel>(node);
}

}  // namespace quantjit::onnx
