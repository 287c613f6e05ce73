// Loads the entries of a model file as tables, plans and arrays.
#include <mutex>

#include "base/checks.h"
#include "base/pages.h"
#include "base/plan_access.h"
#include "base/validate.h"
#include "model/access.h"
#include "model/catalog.h"
#include "model/elements.h"
#include "model/int4_codes.h"
#include "model/keyed_entries.h"
#include "model/record.h"
#include "ref/floats.h"
#include "rows/live/live_rows.h"
#include "rows/whole_table_pass.h"

namespace quantjit {
namespace {

using model::from_record;
using model::Json;
using model::Tensor;

/// Copies the elements, since the file's bytes may be unaligned. A null tensor has none.
template <class T>
std::vector<T> elements(const Tensor* tensor) {
  std::vector<T> values(tensor == nullptr ? 0 : tensor->bytes.size() / sizeof(T));
  if (!values.empty()) tensor->read(values.data());
  return values;
}

bool is_mapped(const Tensor& tensor, TableMemory memory) {
  const bool is_wanted = memory == TableMemory::mapped || memory == TableMemory::resident;
  return is_wanted && tensor.file->is_on_disk();
}

TensorBytes placed(const Tensor& tensor, TableMemory memory) {
  require_enum(memory, "the table memory");
  if (!is_mapped(tensor, memory)) {
    const Tensor copy = tensor.copy();
    return {copy.bytes, copy.owner};
  }
  tensor.file->read({}, nullptr);  // Fails if the file has changed.
  if (memory == TableMemory::resident) make_resident(tensor.bytes, tensor.file->mapping());
  return {tensor.bytes, tensor.owner};
}

/// Tables have no format for float64, so such a matrix is rounded, as every operator's input is.
TensorBytes rounded_to_float32(const Tensor& tensor, std::string_view name) {
  const auto values =
      std::make_shared<const std::vector<float>>(model::read_floats(tensor.copy(), name));
  return {{reinterpret_cast<const std::uint8_t*>(values->data()), values->size() * sizeof(float)},
          values};
}

/// The stored options, with the instruction set and the device that the caller asks for.
template <class Options>
Options options_from(const Json& record, const LoadOptions& load) {
  auto options = from_record<Options>(record);
  options.isa = load.isa;
  options.device = load.device;
  return options;
}

EmbeddingBagOptions lookup_options(const Json& record, const LoadOptions& load) {
  auto options = options_from<EmbeddingBagOptions>(record, load);
  options.on_bad_index = load.on_bad_index.value_or(options.on_bad_index);
  options.ids = load.ids.value_or(options.ids);
  return options;
}

}  // namespace

struct ModelFile::Impl : model::Catalog {
  using Catalog::Catalog;

  /// Returns `make(entry, record)`. Its arguments come from the file, so if it refuses one, the
  /// error is `bad_file`.
  template <class Make>
  auto load(std::string_view name, EntryKind kind, const LoadOptions& options, Make make) const {
    return guarded([&] {
      validate(options.device);
      const ModelEntry& found = entry(name, kind);
      return model::within(model::in_quotes(name),
                           [&] { return unwrap(make(found, layout()[found.name])); });
    });
  }

  const Tensor& plain_tensor(std::string_view name) const {
    return part(entry(name, EntryKind::tensor), "");
  }

  std::vector<float> floats_of(const ModelEntry& of, std::string_view suffix) const {
    return elements<float>(&part(of, suffix));
  }

  EmbeddingTable load_table(const ModelEntry& table, const LoadOptions& options) const {
    validate(options);
    const Tensor& stored = part(table, "");
    const bool is_rounded = stored.dtype == "F64" && stored.shape.size() == 2;
    const TableSpec spec = is_rounded
                               ? TableSpec{stored.shape[0], stored.shape[1], RowFormat::float32}
                               : table_spec(table);
    const bool is_keyed = table.kind == EntryKind::keyed_table;
    const bool is_live = options.memory == TableMemory::live;
    if ((is_keyed || is_live) && !options.device.is_cpu())
      fail(StatusCode::unsupported, is_keyed ? "a keyed" : "a live", " table stays on the CPU");
    if (is_keyed) return model::load_keyed_table(*this, table);
    const TensorBytes rows =
        is_rounded ? rounded_to_float32(stored, table.name) : placed(stored, options.memory);
    const auto own = unwrap(EmbeddingTable::from_packed(rows.bytes, spec, rows.owner));
    if (is_live) return LiveRows::taking_over(own).table();
    if (options.memory == TableMemory::pinned) return unwrap(own.pin());
    const bool is_on_demand =
        options.memory == TableMemory::mapped && !is_rounded && is_mapped(stored, options.memory);
    return is_on_demand && options.device.is_cpu() ? WholeTablePass::on_demand(own)
                                                   : unwrap(own.to(options.device));
  }

  /// A caller may drop the owner and rely on the file, so the file keeps each copy too.
  TensorBytes lasting_bytes(const Tensor& tensor, TableMemory memory) const {
    require_enum(memory, "the table memory");
    if (is_mapped(tensor, memory)) return placed(tensor, memory);
    const std::lock_guard lock(copies_mutex_);
    if (!copies_.contains(&tensor)) copies_[&tensor] = placed(tensor, memory);
    return copies_[&tensor];
  }

 private:
  mutable std::mutex copies_mutex_;
  mutable std::map<const Tensor*, TensorBytes> copies_;
};

Result<ModelFile> ModelFile::open(const std::string& path) {
  return guarded([&] { return ModelFile(std::make_shared<const Impl>(path)); });
}

Result<ModelFile> ModelFile::from_bytes(const TensorBytes& contents) {
  return guarded([&] {
    require_valid(contents.bytes, "the file's contents");
    const std::string label = "the model file";
    return ModelFile(std::make_shared<const Impl>(
        model::read_checkpoint(contents.bytes, contents.owner, label), label));
  });
}

const model::Catalog& catalog_of(const ModelFile& file) { return PlanAccess::impl(file); }

std::span<const ModelEntry> ModelFile::entries() const { return impl_->entries(); }

Result<std::vector<float>> ModelFile::floats(std::string_view name) const {
  return guarded([&] { return model::read_floats(impl_->plain_tensor(name).copy(), name); });
}

Result<std::vector<std::int64_t>> ModelFile::integers(std::string_view name) const {
  return guarded([&] { return model::read_integers(impl_->plain_tensor(name).copy(), name); });
}

Result<TensorBytes> ModelFile::bytes(std::string_view name, TableMemory memory) const {
  return guarded([&] { return impl_->lasting_bytes(impl_->plain_tensor(name), memory); });
}

Result<EmbeddingTable> ModelFile::table(std::string_view name, const LoadOptions& options) const {
  return guarded([&] { return impl_->load_table(impl_->table_entry(name), options); });
}

Result<KeyedTable> ModelFile::keyed_table(std::string_view name) const {
  return guarded([&] {
    return unwrap(
        KeyedTable::of(impl_->load_table(impl_->entry(name, EntryKind::keyed_table), {})));
  });
}

Result<EmbeddingBag> ModelFile::embedding_bag(std::string_view name,
                                              const LoadOptions& options) const {
  return guarded([&] {
    const ModelEntry& entry = impl_->table_entry(name);
    const EmbeddingTable table = impl_->load_table(entry, options);
    if (entry.kind == EntryKind::tensor ||
        !impl_->layout()[entry.name].contains(model::kLookupKey)) {
      return unwrap(EmbeddingBag::create(table, lookup_options(Json::object(), options)));
    }
    return model::within(model::in_quotes(name), [&] {
      const auto map = std::make_shared<const std::vector<std::int32_t>>(
          elements<std::int32_t>(impl_->find_part(entry, ".row_map")));
      auto lookup = lookup_options(impl_->layout()[entry.name][model::kLookupKey], options);
      if (table.is_keyed()) lookup.ids = IdMapping::rows;  // It takes raw ids as they are.
      lookup.row_map = *map;
      lookup.row_map_owner = map;
      return unwrap(EmbeddingBag::create(table, lookup));
    });
  });
}

Result<Linear> ModelFile::linear(std::string_view name, const LoadOptions& options) const {
  return impl_->load(
      name, EntryKind::linear, options, [&](const ModelEntry& entry, const Json& record) {
        const auto shape = from_record<LinearShape>(record);
        const auto layer = options_from<LinearOptions>(record, options);
        const Tensor weights = impl_->part(entry, ".weight").copy();
        const std::vector<float> bias = impl_->floats_of(entry, ".bias");
        if (weights.float_type())
          return Linear::create(shape, model::float_view(weights, name), bias, layer);
        const auto codes = layer.weight_type == WeightType::int4
                               ? model::unpack_int4(weights.bytes, shape.inputs)
                               : elements<std::int8_t>(&weights);
        const auto points = elements<std::int8_t>(impl_->find_part(entry, ".zero_points"));
        return Linear::from_quantized(shape,
                                      {codes, impl_->floats_of(entry, ".scales"),
                                       std::vector<std::int32_t>(points.begin(), points.end())},
                                      bias, layer);
      });
}

Result<Conv2d> ModelFile::conv2d(std::string_view name, const LoadOptions& options) const {
  return impl_->load(
      name, EntryKind::conv2d, options, [&](const ModelEntry& entry, const Json& record) {
        return Conv2d::create(from_record<Conv2dShape>(record), impl_->floats_of(entry, ".weight"),
                              impl_->floats_of(entry, ".bias"),
                              options_from<Conv2dOptions>(record, options));
      });
}

Result<LocalConv2d> ModelFile::local_conv2d(std::string_view name,
                                            const LoadOptions& options) const {
  return impl_->load(
      name, EntryKind::local_conv2d, options, [&](const ModelEntry& entry, const Json& record) {
        return LocalConv2d::create(
            from_record<Conv2dShape>(record), from_record<model::LocalImage>(record).size,
            impl_->floats_of(entry, ".weight"), impl_->floats_of(entry, ".bias"),
            options_from<Conv2dOptions>(record, options));
      });
}

Result<BatchNorm> ModelFile::batch_norm(std::string_view name, const LoadOptions& options) const {
  return impl_->load(
      name, EntryKind::batch_norm, options, [&](const ModelEntry& entry, const Json& record) {
        return BatchNorm::create(
            {impl_->floats_of(entry, ".running_mean"), impl_->floats_of(entry, ".running_var"),
             impl_->floats_of(entry, ".weight"), impl_->floats_of(entry, ".bias")},
            options_from<BatchNormOptions>(record, options));
      });
}

Result<std::string> ModelFile::rows_version() const {
  return guarded([&] {
    model::Digests digests;
    for (const ModelEntry& entry : entries()) {
      if (entry.kind == EntryKind::table || entry.kind == EntryKind::keyed_table)
        digests[entry.name] = model::StoredTable(*impl_, entry).digest();
    }
    return model::version_of(digests);
  });
}

std::optional<std::string_view> ModelFile::metadata(std::string_view key) const {
  for (const model::Metadata& shard : impl_->checkpoint().metadata) {
    if (const auto found = shard.find(key); found != shard.end()) return found->second;
  }
  return std::nullopt;
}

}  // namespace quantjit
