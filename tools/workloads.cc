#include "workloads.h"

#include <random>

#include <quantjit/top_k.h>

#include "base/checks.h"
#include "model/access.h"
#include "ref/floats.h"

namespace quantjit::tool {
namespace {

/// Random floats of any type, which copies share.
class Values {
 public:
  Values(std::size_t rows, std::size_t width, FloatType type = FloatType::float32)
      : count_(checked_product(rows, width, "a tensor")),
        type_(type),
        memory_(std::make_shared<std::vector<float>>(count_)) {
    std::minstd_rand random;  // NOLINT(cert-msc*): the values need only vary
    std::uniform_real_distribution<float> uniform(-1, 1);
    for (std::size_t i = 0; i < count_; ++i)
      ref::store_float(memory_->data(), type, i, uniform(random));
  }

  FloatSpan any() const { return {memory_->data(), count_, type_}; }
  std::span<float> floats() const { return *memory_; }

 private:
  std::size_t count_;
  FloatType type_;
  std::shared_ptr<std::vector<float>> memory_;
};

std::vector<std::int64_t> even_offsets(const EmbeddingBagOptions& options, std::size_t bags,
                                       std::size_t length) {
  if (options.mode == Pooling::none) return {};
  std::vector<std::int64_t> offsets(bags +
                                    (options.offsets == OffsetFormat::starts_and_end ? 1 : 0));
  for (std::size_t i = 0; i < offsets.size(); ++i)
    offsets[i] =
        static_cast<std::int64_t>(options.offsets == OffsetFormat::lengths ? length : i * length);
  return offsets;
}

Workload lookups(const EmbeddingBag& bag, const BenchRequest& request) {
  const EmbeddingBagOptions& options = bag.options();
  const TableSpec& spec = bag.table().spec();
  const auto keys = std::make_shared<std::vector<std::int64_t>>();
  if (bag.table().is_keyed()) *keys = unwrap(unwrap(KeyedTable::of(bag.table())).contents()).keys;
  const std::size_t limit =
      options.row_map.empty() ? spec.rows + keys->size() : options.row_map.size();
  const std::size_t length = limit == 0 ? 0 : request.lookups;
  const auto indices = std::make_shared<std::vector<std::int64_t>>(request.batch * length);
  const Values out(options.mode == Pooling::none ? indices->size() : request.batch, spec.dim,
                   options.output.type);
  return {"",
          "",
          bag.isa(),
          [=, offsets = even_offsets(options, request.batch, length)] {
            unwrap(bag.run({*indices, offsets}, out.any(), {.executor = &default_pool()}));
          },
          [=, random = std::mt19937_64(limit)]() mutable {
            for (std::int64_t& index : *indices) {
              const std::size_t row = random() % limit;
              index = keys->empty() ? static_cast<std::int64_t>(row) : (*keys)[row];
            }
          },
          bag.table()};
}

Workload search(const TopK& plan, std::size_t batch, std::size_t k) {
  const Values queries(batch, plan.table().spec().dim);
  const Values scores(batch, k);
  const std::size_t bytes = plan.scratch_size(batch, k, {.executor = &default_pool()});
  return {.name = "",
          .kind = "",
          .isa = plan.isa(),
          .run =
              [=, rows = std::vector<std::int64_t>(batch * k),
               scratch = std::vector<std::byte>(bytes)]() mutable {
                unwrap(plan.run(queries.any(), batch, k, scores.floats(), rows,
                                {.executor = &default_pool(), .scratch = scratch}));
              },
          .table = plan.table()};
}

Workload product(const Linear& layer, std::size_t batch) {
  const Values in(batch, layer.shape().inputs);
  const Values out(batch, layer.shape().outputs, layer.options().output.type);
  return {"", "", layer.isa(),
          [=, scratch = std::vector<std::byte>(layer.scratch_size(batch))]() mutable {
            unwrap(layer.run(in.any(), batch, out.any(),
                             {.executor = &default_pool(), .scratch = scratch}));
          }};
}

Workload convolution(const Conv2d& layer, std::size_t batch, Size2d image) {
  const Size2d result = unwrap(layer.output_size(image));
  const Values in(batch * image.height * image.width, layer.shape().in_channels);
  const Values out(batch * result.height * result.width, layer.shape().out_channels);
  return {
      "", "", layer.isa(), [=] {
        unwrap(layer.run(in.floats(), batch, image, out.floats(), {.executor = &default_pool()}));
      }};
}

Workload convolution(const LocalConv2d& layer, std::size_t batch) {
  const Size2d image = layer.image_size();
  const Size2d result = layer.output_size();
  const Values in(batch * image.height * image.width, layer.shape().in_channels);
  const Values out(batch * result.height * result.width, layer.shape().out_channels);
  return {"", "", layer.isa(), [=] {
            unwrap(layer.run(in.floats(), batch, out.floats(), {.executor = &default_pool()}));
          }};
}

Workload normalization(const BatchNorm& layer, std::size_t batch, std::size_t pixels) {
  const Values in(batch * pixels, layer.channels(), layer.options().type);
  const Values out(batch * pixels, layer.channels(), layer.options().type);
  return {"", "", layer.isa(), [=] {
            unwrap(layer.run(in.any(), {batch, pixels}, out.any(), {.executor = &default_pool()}));
          }};
}

bool has_kind(const ModelFile& file, bool (*matches)(EntryKind)) {
  return std::ranges::any_of(file.entries(), matches, &ModelEntry::kind);
}

/// A converted model has each batch norm in two layouts, and keeps a folded one only as a reserve.
bool is_spare_norm(const ModelFile& file, const ModelEntry& entry) {
  return entry.kind == EntryKind::batch_norm && file.metadata(model::kTorchKey) &&
         (entry.name.ends_with(".channels_last") || entry.name.ends_with(".unfolded"));
}

bool is_searched(const BenchRequest& request, const std::string& name) {
  return std::ranges::count(request.searched, name) != 0;
}

Workload workload_of(const ModelFile& file, const ModelEntry& entry, const BenchRequest& request) {
  const std::string& name = entry.name;
  if (entry.kind == EntryKind::linear) return product(unwrap(file.linear(name)), request.batch);
  if (entry.kind == EntryKind::conv2d)
    return convolution(unwrap(file.conv2d(name)), request.batch, {request.image, request.image});
  if (entry.kind == EntryKind::local_conv2d)
    return convolution(unwrap(file.local_conv2d(name)), request.batch);
  if (entry.kind == EntryKind::batch_norm) {
    const bool has_images =
        has_kind(file, [](EntryKind kind) { return kind == EntryKind::conv2d; });
    return normalization(unwrap(file.batch_norm(name)), request.batch,
                         has_images ? request.image * request.image : 1);
  }
  const LoadOptions load{*find_enumerator<TableMemory>(request.memory)};
  const EmbeddingBag bag = unwrap(file.embedding_bag(name, load));
  if (!is_searched(request, name)) return lookups(bag, request);
  return search(unwrap(TopK::create(bag.table())), request.batch, request.k);
}

}  // namespace

std::vector<Workload> workloads_of(const ModelFile& file, const BenchRequest& request) {
  const bool has_plans = has_kind(file, [](EntryKind kind) { return kind != EntryKind::tensor; });
  std::vector<Workload> workloads;
  for (const ModelEntry& entry : file.entries()) {
    if (entry.kind == EntryKind::tensor && (has_plans || !file.table(entry.name).ok())) continue;
    if (is_spare_norm(file, entry)) continue;
    Workload workload = model::within(model::in_quotes(entry.name),
                                      [&] { return workload_of(file, entry, request); });
    workload.name = entry.name;
    workload.kind = concat(spelling(entry.kind), " ", entry.format);
    if (is_searched(request, entry.name)) workload.kind += concat(" top-", request.k);
    workloads.push_back(std::move(workload));
  }
  require(!workloads.empty(), "the file has no tables or layers");
  for (const std::string& name : request.searched) {
    const auto found = std::ranges::find(workloads, name, &Workload::name);
    require(found != workloads.end() && found->table, "the file has no table ",
            model::in_quotes(name), " to search");
  }
  return workloads;
}

std::vector<std::string> untimed_layers(const ModelFile& file, const std::vector<Workload>& timed) {
  std::vector<std::string> names;
  for (const ModelEntry& entry : file.entries()) {
    if (entry.kind == EntryKind::tensor && entry.shape.size() >= 2 &&
        std::ranges::count(timed, entry.name, &Workload::name) == 0)
      names.push_back(entry.name);
  }
  const model::Json manifest =
      model::parse_object(file.metadata(model::kTorchKey).value_or("{}"), model::kTorchKey);
  const model::Json layers = manifest.value("layers", model::Json::object());
  for (const auto& layer : layers.items()) {
    if (layer.value().contains("tie")) names.push_back(layer.key());
  }
  return names;
}

}  // namespace quantjit::tool
