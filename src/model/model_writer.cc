// Collects the records and tensors of a model file under their names.
#include <set>

#include "base/checks.h"
#include "base/plan_access.h"
#include "model/access.h"
#include "model/catalog.h"
#include "model/entry_parts.h"
#include "model/keyed_entries.h"
#include "model/layout.h"
#include "model/record.h"
#include "rows/live/live_rows.h"

namespace quantjit {
namespace {

using model::entry_record;
using model::Json;
using model::owning_tensor;
using model::Parts;
using model::parts_of;

std::size_t element_count(std::span<const std::size_t> shape) {
  require_valid(shape, "the shape");
  std::size_t count = 1;
  for (const std::size_t size : shape) count = checked_product(count, size, "the shape");
  return count;
}

template <class Span>
Parts plain_tensor(const char* dtype, Span values, std::span<const std::size_t> shape) {
  require_exact_size(values, element_count(shape), "the tensor");
  const auto* bytes = static_cast<const std::uint8_t*>(values.data());
  return {{"", owning_tensor(dtype, {shape.begin(), shape.end()},
                             std::vector(bytes, bytes + values.size_bytes()))}};
}

}  // namespace

struct ModelWriter::Impl {
  /// A plain tensor has no record. An entry also reserves the names of the optional parts that it
  /// lacks, since a reader would mistake a plain tensor of such a name for that part.
  void add(std::string_view name, EntryKind kind, Json record, const Parts& parts) {
    model::to_json_text(name);  // Refuses a name that is not UTF-8 now, and not only at `save`.
    std::set<std::string> names = {std::string(name)};
    if (kind != EntryKind::tensor) {
      for (const std::string_view suffix : model::part_suffixes(kind))
        names.insert(concat(name, suffix));
    }
    for (const std::string& wanted : names)
      require(!taken.contains(wanted), "the name ", model::in_quotes(wanted), " is taken");
    Parts named;
    for (const auto& [suffix, tensor] : parts) named[concat(name, suffix)] = tensor;
    if (kind != EntryKind::tensor) layout[std::string(name)] = std::move(record);
    tensors.merge(named);
    taken.merge(names);
  }

  /// `lookup` has the options of a plan for lookups, or is null.
  void add_table(std::string_view name, const EmbeddingTable& given,
                 const EmbeddingBagOptions* lookup) {
    const EmbeddingTable table = unwrap(given.to({}));
    const EntryKind kind = table.is_keyed() ? EntryKind::keyed_table : EntryKind::table;
    const TableSpec spec = model::stored_spec(table);
    Json record = entry_record(kind, spec);
    Parts parts;
    if (!table.is_keyed()) parts[""] = model::rows_of(table, spec);
    if (lookup != nullptr) record[model::kLookupKey] = model::to_record(*lookup);
    if (lookup != nullptr && !lookup->row_map.empty()) {
      const std::span<const std::int32_t> map = lookup->row_map;
      parts[".row_map"] = owning_tensor("I32", {map.size()}, std::vector(map.begin(), map.end()));
    }
    // This may fail, so it comes before the entry exists, and is moved into place afterwards.
    std::map<std::string, EmbeddingTable> keyed;
    if (table.is_keyed()) keyed.emplace(name, table);
    if (table.is_live()) live_tables.emplace(LiveRows::of(table), table);
    add(name, kind, std::move(record), parts);
    keyed_tables.merge(keyed);
  }

  /// All are held together while the file is written, so that it has all of a delta or none.
  std::map<LiveRows*, EmbeddingTable> live_tables;
  /// The sizes of their tensors are known only while they are held.
  std::map<std::string, EmbeddingTable> keyed_tables;
  Json layout = Json::object();
  model::PendingTensors tensors;
  model::Metadata notes;
  std::set<std::string> taken = {"__metadata__"};
};

ModelWriter::ModelWriter() = default;
ModelWriter::~ModelWriter() = default;
ModelWriter::ModelWriter(ModelWriter&& other) noexcept = default;
ModelWriter& ModelWriter::operator=(ModelWriter&& other) noexcept = default;

// The contents are allocated on first use, because a constructor cannot report a lack of memory.
ModelWriter::Impl& ModelWriter::contents() {
  if (!impl_) impl_ = std::make_unique<Impl>();
  return *impl_;
}

Status ModelWriter::add(std::string_view name, const EmbeddingTable& table) {
  return guarded([&] { contents().add_table(name, table, nullptr); });
}

Status ModelWriter::add(std::string_view name, const EmbeddingBag& bag) {
  return guarded([&] { contents().add_table(name, bag.table(), &bag.options()); });
}

Status ModelWriter::add(std::string_view name, const Linear& layer) {
  return guarded([&] {
    contents().add(name, EntryKind::linear,
                   entry_record(EntryKind::linear, layer.shape(), layer.options()),
                   parts_of(layer));
  });
}

Status ModelWriter::add(std::string_view name, const Conv2d& layer) {
  return guarded([&] {
    contents().add(name, EntryKind::conv2d,
                   entry_record(EntryKind::conv2d, layer.shape(), layer.options()),
                   parts_of(layer));
  });
}

Status ModelWriter::add(std::string_view name, const LocalConv2d& layer) {
  return guarded([&] {
    contents().add(name, EntryKind::local_conv2d,
                   entry_record(EntryKind::local_conv2d, layer.shape(), layer.options(),
                                model::LocalImage{layer.image_size()}),
                   parts_of(layer));
  });
}

Status ModelWriter::add(std::string_view name, const BatchNorm& layer) {
  return guarded([&] {
    contents().add(name, EntryKind::batch_norm,
                   entry_record(EntryKind::batch_norm, layer.options()), parts_of(layer));
  });
}

Status ModelWriter::add(std::string_view name, ConstFloatSpan values,
                        std::span<const std::size_t> shape) {
  return guarded([&] {
    require_enum(values.type(), "the tensor's type");
    contents().add(name, EntryKind::tensor, {},
                   plain_tensor(model::dtype_of(values.type()), values, shape));
  });
}

Status ModelWriter::add(std::string_view name, IndexSpan values,
                        std::span<const std::size_t> shape) {
  return guarded([&] {
    require_enum(values.type(), "the tensor's type");
    contents().add(name, EntryKind::tensor, {},
                   plain_tensor(values.type() == IndexType::int32 ? "I32" : "I64", values, shape));
  });
}

Status ModelWriter::add(std::string_view name, std::string_view dtype, const TensorBytes& tensor,
                        std::span<const std::size_t> shape) {
  return guarded([&] {
    require(model::is_standard_dtype(dtype), "safetensors has no type ", model::in_quotes(dtype));
    const std::size_t bits =
        checked_product(element_count(shape), model::bits_of(dtype), "the shape");
    require(bits % 8 == 0, "the tensor does not fill whole bytes");
    require_exact_size(tensor.bytes, bits / 8, "the tensor");
    model::Tensor stored{
        std::string(dtype), {shape.begin(), shape.end()}, tensor.bytes, tensor.owner};
    contents().add(name, EntryKind::tensor, {},
                   {{"", tensor.owner ? model::pending_copy(stored)
                                      : owning_tensor(stored.dtype, stored.shape,
                                                      std::vector(tensor.bytes.begin(),
                                                                  tensor.bytes.end()))}});
  });
}

void add_note(ModelWriter& writer, const std::string& key, const std::string& text) {
  PlanAccess::contents(writer).notes[key] = text;
}

void add_pending(ModelWriter& writer, std::string_view name, const model::PendingTensor& tensor) {
  PlanAccess::contents(writer).add(name, EntryKind::tensor, {}, {{"", tensor}});
}

std::map<std::string, std::size_t> write_uncommitted(const ModelWriter& writer,
                                                     model::AtomicFile& file) {
  const auto& all = PlanAccess::impl(writer);
  model::Metadata metadata = all.notes;
  model::set_layout(metadata, all.layout);
  std::vector<std::unique_lock<TicketLock>> held;
  for (const auto& live : all.live_tables) held.push_back(LiveRows::hold(live.second));
  model::PendingTensors tensors = all.tensors;
  for (const auto& [name, table] : all.keyed_tables) {
    for (const auto& [suffix, part] : model::keyed_parts(table)) tensors[name + suffix] = part;
  }
  return model::write_safetensors(file, tensors, metadata);
}

// Updates go on while the file is synced, which takes most of the time.
Status ModelWriter::save(const std::string& path) const {
  return guarded([&] {
    ModelWriter empty;
    if (!impl_) empty.contents();
    model::AtomicFile file(path);
    write_uncommitted(impl_ ? *this : empty, file);
    file.commit();
  });
}

}  // namespace quantjit
