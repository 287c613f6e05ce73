// Turns tables, plans and arrays into the records and tensors of a model file.
#include <set>

#include "base/checks.h"
#include "batch_norm/stored.h"
#include "conv/stored.h"
#include "linear/stored.h"
#include "linear/weights.h"
#include "model/catalog.h"
#include "model/int4_codes.h"
#include "model/layout.h"
#include "model/record.h"

namespace quantjit {
namespace {

using model::entry_record;
using model::Json;
using model::PendingTensor;
using model::Shape;
/// The tensors of one entry, keyed by the suffix that each adds to the entry's name.
using Parts = model::PendingTensors;

/// A tensor that keeps `values` alive until the file is written.
template <class T>
PendingTensor owning_tensor(std::string dtype, Shape shape, std::vector<T> values) {
  const auto owner = std::make_shared<const std::vector<T>>(std::move(values));
  return model::pending_copy(
      {std::move(dtype),
       std::move(shape),
       {reinterpret_cast<const std::uint8_t*>(owner->data()), owner->size() * sizeof(T)},
       owner});
}

PendingTensor rows_of(const EmbeddingTable& table) {
  const TableSpec& spec = table.spec();
  const std::size_t size = spec.rows * spec.row_stride;
  return {"U8", {spec.rows, spec.row_stride}, size, [table, size](model::AtomicFile& file) {
            file.write(table.packed());
            // A table in memory ends with its last row's data, but the tensor has whole rows.
            file.write(std::vector<std::uint8_t>(size - table.packed().size()));
          }};
}

std::vector<std::uint8_t> stored_codes(const ref::QuantizedMatrix& matrix) {
  if (matrix.bits == 4) return model::pack_int4(matrix.codes, matrix.grouping.inputs);
  return {matrix.codes.begin(), matrix.codes.end()};
}

std::vector<std::uint8_t> stored_floats(const std::vector<float>& values, FloatType type) {
  std::vector<std::uint8_t> bytes(values.size() * size_of(type));
  for (std::size_t i = 0; i < values.size(); ++i)
    ref::store_float(bytes.data(), type, i, values[i]);
  return bytes;
}

Parts parts_of(const Linear& layer) {
  LinearWeights stored = stored_weights(layer);
  const WeightType type = layer.options().weight_type;
  const auto [dtype, shape] = model::linear_weight_form(layer.shape(), type);
  Parts parts = {{".bias", owning_tensor("F32", {shape[0]}, std::move(stored.bias))}};
  auto* matrix = std::get_if<ref::QuantizedMatrix>(&stored.weights);
  parts[".weight"] = owning_tensor(
      dtype, shape,
      matrix != nullptr ? stored_codes(*matrix)
                        : stored_floats(std::get<1>(stored.weights), float_type(type)));
  if (matrix == nullptr) return parts;
  const Shape groups = {shape[0], matrix->grouping.weight_groups()};
  parts[".scales"] = owning_tensor("F32", groups, std::move(matrix->scales));
  if (!matrix->zero_points.empty())
    parts[".zero_points"] = owning_tensor("I8", groups, std::move(matrix->zero_points));
  return parts;
}

template <class Span>
Parts plain_tensor(const char* dtype, Span values, std::span<const std::size_t> shape) {
  require_valid(shape, "the shape");
  std::size_t count = 1;
  for (const std::size_t size : shape) count = checked_product(count, size, "the shape");
  require_exact_size(values, count, "the tensor");
  const auto* bytes = static_cast<const std::uint8_t*>(values.data());
  return {{"", owning_tensor(dtype, {shape.begin(), shape.end()},
                             std::vector(bytes, bytes + values.size_bytes()))}};
}

/// `positions` is the output's height and width for local filters, and empty for shared ones.
template <class Conv>
Parts filter_parts(const Conv& layer, const Shape& positions) {
  FloatWeights stored = stored_weights(layer);
  const Conv2dShape& shape = layer.shape();
  Shape bias_shape = positions;
  bias_shape.push_back(shape.out_channels);
  Shape weight_shape = bias_shape;
  weight_shape.insert(weight_shape.end(), {shape.in_channels / layer.options().groups,
                                           shape.kernel.height, shape.kernel.width});
  return {{".weight", owning_tensor("F32", weight_shape, std::move(stored.weights))},
          {".bias", owning_tensor("F32", bias_shape, std::move(stored.bias))}};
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

  Json layout = Json::object();
  model::PendingTensors tensors;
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
  return guarded([&] {
    contents().add(name, EntryKind::table, entry_record(EntryKind::table, table.spec()),
                   {{"", rows_of(table)}});
  });
}

Status ModelWriter::add(std::string_view name, const EmbeddingBag& bag) {
  return guarded([&] {
    Json record = entry_record(EntryKind::table, bag.table().spec());
    record[model::kLookupKey] = model::to_record(bag.options());
    Parts parts = {{"", rows_of(bag.table())}};
    const std::span<const std::int32_t> map = bag.options().row_map;
    if (!map.empty())
      parts[".row_map"] = owning_tensor("I32", {map.size()}, std::vector(map.begin(), map.end()));
    contents().add(name, EntryKind::table, std::move(record), parts);
  });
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
                   filter_parts(layer, {}));
  });
}

Status ModelWriter::add(std::string_view name, const LocalConv2d& layer) {
  return guarded([&] {
    contents().add(name, EntryKind::local_conv2d,
                   entry_record(EntryKind::local_conv2d, layer.shape(), layer.options(),
                                model::LocalImage{layer.image_size()}),
                   filter_parts(layer, {layer.output_size().height, layer.output_size().width}));
  });
}

Status ModelWriter::add(std::string_view name, const BatchNorm& layer) {
  return guarded([&] {
    const BatchNormParameters stored = stored_parameters(layer);
    // In the order of `part_suffixes`.
    const std::array values = {stored.mean, stored.variance, stored.weight, stored.bias};
    const auto* next = values.data();
    Parts parts;
    for (const std::string_view suffix : model::part_suffixes(EntryKind::batch_norm)) {
      parts[std::string(suffix)] =
          owning_tensor("F32", {layer.channels()}, std::vector(next->begin(), next->end()));
      ++next;
    }
    contents().add(name, EntryKind::batch_norm,
                   entry_record(EntryKind::batch_norm, layer.options()), parts);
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

Status ModelWriter::save(const std::string& path) const {
  return guarded([&] {
    const Impl nothing;
    const Impl& all = impl_ ? *impl_ : nothing;
    model::Metadata metadata;
    model::set_layout(metadata, all.layout);
    model::write_safetensors(path, all.tensors, metadata);
  });
}

}  // namespace quantjit
