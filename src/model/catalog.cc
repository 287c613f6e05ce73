#include "model/catalog.h"

#include <set>

#include "base/checks.h"
#include "linear/weights.h"
#include "model/int4_codes.h"
#include "model/layout.h"
#include "model/record.h"
#include "rows/table_spec.h"

namespace quantjit::model {
namespace {

RowFormat row_format_in(const Tensor& tensor, std::string_view name) {
  if (tensor.dtype == "F8_E4M3") return RowFormat::float8_e4m3;
  if (tensor.dtype == "F8_E5M2") return RowFormat::float8_e5m2;
  return ref::row_format_of(float_view(tensor, name).type());
}

}  // namespace

ConstFloatSpan float_view(const Tensor& tensor, std::string_view name) {
  const std::optional<FloatType> type = tensor.float_type();
  require(type.has_value(), in_quotes(name), " is ", in_quotes(tensor.dtype),
          ", not F32, F16 or BF16");
  return {tensor.bytes.data(), tensor.bytes.size() / size_of(*type), *type};
}

std::span<const std::string_view> part_suffixes(EntryKind kind) {
  static constexpr auto kTable = spelled("", ".row_map");
  static constexpr auto kLinear = spelled(".weight", ".bias", ".scales", ".zero_points");
  static constexpr auto kBatchNorm = spelled(".running_mean", ".running_var", ".weight", ".bias");
  static constexpr auto kConvolution = spelled(".weight", ".bias");
  static constexpr auto kKeyedTable = spelled("", kKeysPart, kDefaultPart);
  if (kind == EntryKind::table) return kTable;
  if (kind == EntryKind::keyed_table) return kKeyedTable;
  if (kind == EntryKind::linear) return kLinear;
  if (kind == EntryKind::batch_norm) return kBatchNorm;
  return kConvolution;
}

std::pair<std::string, Shape> linear_weight_form(const LinearShape& shape, WeightType type) {
  constexpr std::array kTypes = {"I8", "U8", "F16", "BF16", "F32"};
  return {kTypes[static_cast<std::size_t>(type)],
          {shape.outputs, type == WeightType::int4 ? int4_row_bytes(shape.inputs) : shape.inputs}};
}

Catalog::Catalog(Checkpoint checkpoint, const std::string& label)
    : checkpoint_(std::move(checkpoint)) {
  within(label, [&] {
    layout_ = read_layout(checkpoint_.metadata);
    std::set<const Tensor*> owned;
    for (const auto& item : layout_.items()) {
      ModelEntry entry =
          within(in_quotes(item.key()), [&] { return checked_entry(item.key(), item.value()); });
      for (const std::string_view suffix : part_suffixes(entry.kind)) {
        const Tensor* tensor = find_part(entry, suffix);
        if (tensor != nullptr && owned.insert(tensor).second) entry.bytes += tensor->bytes.size();
      }
      entries_.push_back(std::move(entry));
    }
    for (const auto& [name, tensor] : checkpoint_.tensors) {
      if (owned.contains(&tensor)) continue;
      require_of_file(!layout_.contains(name), in_quotes(name), " names both a layer and a tensor");
      entries_.push_back(
          {name, EntryKind::tensor, tensor.dtype, tensor.shape, tensor.bytes.size()});
    }
  });
  std::sort(entries_.begin(), entries_.end(),
            [](const ModelEntry& a, const ModelEntry& b) { return a.name < b.name; });
}

const ModelEntry& Catalog::entry(std::string_view name, EntryKind kind,
                                 std::initializer_list<EntryKind> other_kinds) const {
  const auto found = std::partition_point(
      entries_.begin(), entries_.end(), [&](const ModelEntry& entry) { return entry.name < name; });
  require(found != entries_.end() && found->name == name, "the file has no entry ",
          in_quotes(name));
  require(found->kind == kind || std::ranges::count(other_kinds, found->kind) != 0, in_quotes(name),
          " is a ", spelling(found->kind), ", not a ", spelling(kind));
  return *found;
}

const Tensor* Catalog::find_part(const ModelEntry& entry, std::string_view suffix) const {
  const auto found = checkpoint_.tensors.find(concat(entry.name, suffix));
  return found == checkpoint_.tensors.end() ? nullptr : &found->second;
}

const Tensor& Catalog::part(const ModelEntry& entry, std::string_view suffix) const {
  const Tensor* tensor = find_part(entry, suffix);
  require_of_file(tensor != nullptr, "its tensor ", in_quotes(concat(entry.name, suffix)),
                  " is missing");
  return *tensor;
}

TableSpec Catalog::table_spec(const ModelEntry& table) const {
  if (table.kind != EntryKind::tensor) {
    auto spec = from_record<TableSpec>(layout_[table.name]);
    spec.rows = table.shape[0];
    return spec;
  }
  require(table.format != "U8", in_quotes(table.name),
          " is 'U8', and the file does not say how its rows are packed; give it to from_packed");
  const RowFormat format = row_format_in(part(table, ""), table.name);
  require(table.shape.size() == 2, in_quotes(table.name), " has ", table.shape.size(),
          " dimensions, and a table has 2");
  return {table.shape[0], table.shape[1], format};
}

void Catalog::require_part(const ModelEntry& entry, std::string_view suffix, std::string_view dtype,
                           const Shape& shape) const {
  const Tensor& tensor = part(entry, suffix);
  require_of_file(tensor.dtype == dtype && tensor.shape == shape, "its tensor ",
                  in_quotes(concat(entry.name, suffix)), " should be ", dtype, " ",
                  Json(shape).dump(), ", and is ", in_quotes(tensor.dtype), " ",
                  in_quotes(Json(tensor.shape).dump()));
}

ModelEntry Catalog::checked_entry(const std::string& name, const Json& record) const {
  const auto kind = value_from_json<EntryKind>(member(record, kKindKey), kKindKey);
  ModelEntry entry{name, kind, "float32", {}};
  switch (entry.kind) {
    case EntryKind::tensor: fail(StatusCode::bad_file, "a plain tensor has no place in the layout");
    case EntryKind::table:
    case EntryKind::keyed_table: check_table(entry, record); break;
    case EntryKind::linear: check_linear(entry, record); break;
    case EntryKind::conv2d:
    case EntryKind::local_conv2d: check_convolution(entry, record); break;
    case EntryKind::batch_norm: check_batch_norm(entry, record); break;
  }
  return entry;
}

void Catalog::check_table(ModelEntry& entry, const Json& record) const {
  require_known_keys<TableSpec>(record, {kKindKey, kLookupKey});
  if (record.contains(kLookupKey))
    within(kLookupKey, [&] { require_known_keys<EmbeddingBagOptions>(record[kLookupKey]); });
  const auto spec = from_record<TableSpec>(record);
  entry.format = concat(spelling(spec.format), spec.layout == RowLayout::tbe ? " tbe" : "");
  entry.shape = {spec.rows, spec.dim};
  if (entry.kind == EntryKind::keyed_table) return check_keyed_rows(entry, spec);
  require_part(entry, "", "U8", {spec.rows, checked_geometry(spec).stride});
  if (const Tensor* map = find_part(entry, ".row_map"))
    require_part(entry, ".row_map", "I32", {map->bytes.size() / sizeof(std::int32_t)});
}

// The record does not count the keys, so it stays the same when a delta adds some.
void Catalog::check_keyed_rows(ModelEntry& entry, const TableSpec& spec) const {
  const ref::RowGeometry row = checked_geometry(spec);
  require_of_file(spec.rows == 0 && row.stride == row.row_bytes,
                  "its record should have 0 rows, and no padding");
  entry.shape[0] = part(entry, kKeysPart).bytes.size() / sizeof(std::int64_t);
  require_part(entry, kKeysPart, "I64", {entry.shape[0]});
  require_part(entry, "", "U8", {entry.shape[0], row.row_bytes});
  if (find_part(entry, kDefaultPart) != nullptr)
    require_part(entry, kDefaultPart, "U8", {row.row_bytes});
}

void Catalog::check_linear(ModelEntry& entry, const Json& record) const {
  require_known_keys<LinearShape, LinearOptions>(record, {kKindKey});
  const auto shape = from_record<LinearShape>(record);
  const auto options = from_record<LinearOptions>(record);
  entry.format = spelling(options.weight_type);
  entry.shape = {shape.outputs, shape.inputs};
  const auto [dtype, stored_shape] = linear_weight_form(shape, options.weight_type);
  require_of_file(shape.inputs != 0 && shape.inputs <= kMaxSize && shape.outputs != 0,
                  "its shape is out of range");
  require_part(entry, ".weight", dtype, stored_shape);
  require_part(entry, ".bias", "F32", {shape.outputs});
  if (!is_quantized(options.weight_type)) return;
  const Shape groups = {
      shape.outputs, options.weight_group == 0 ? 1 : (shape.inputs - 1) / options.weight_group + 1};
  require_part(entry, ".scales", "F32", groups);
  if (find_part(entry, ".zero_points") != nullptr)
    require_part(entry, ".zero_points", "I8", groups);
}

void Catalog::check_convolution(ModelEntry& entry, const Json& record) const {
  const bool is_local = entry.kind == EntryKind::local_conv2d;
  if (is_local) {
    require_known_keys<Conv2dShape, Conv2dOptions, LocalImage>(record, {kKindKey});
  } else {
    require_known_keys<Conv2dShape, Conv2dOptions>(record, {kKindKey});
  }
  const auto shape = from_record<Conv2dShape>(record);
  const std::size_t groups = std::max<std::size_t>(from_record<Conv2dOptions>(record).groups, 1);
  Shape bias = {shape.out_channels};
  if (is_local) {  // Both tensors then start with the output's height and width.
    const Shape& stored = part(entry, ".bias").shape;
    require_of_file(stored.size() == 3, "its bias should have three dimensions");
    bias.insert(bias.begin(), {stored[0], stored[1]});
  }
  entry.shape = bias;
  entry.shape.insert(entry.shape.end(),
                     {shape.in_channels / groups, shape.kernel.height, shape.kernel.width});
  require_part(entry, ".weight", "F32", entry.shape);
  require_part(entry, ".bias", "F32", bias);
}

void Catalog::check_batch_norm(ModelEntry& entry, const Json& record) const {
  require_known_keys<BatchNormOptions>(record, {kKindKey});
  entry.format = spelling(from_record<BatchNormOptions>(record).type);
  entry.shape = {part(entry, ".running_mean").bytes.size() / sizeof(float)};
  for (const std::string_view suffix : part_suffixes(entry.kind))
    require_part(entry, suffix, "F32", entry.shape);
}

}  // namespace quantjit::model
