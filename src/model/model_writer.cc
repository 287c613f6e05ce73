#include <set>

#include "base/checks.h"
#include "batch_norm/stored.h"
#include "conv/stored.h"
#include "linear/stored.h"
#include "linear/weights.h"
#include "model/catalog.h"

namespace quantjit {
namespace {

using model::describe;
using model::Json;
using model::PendingTensor;
using model::Shape;
/// By suffix.
using Parts = model::PendingTensors;

template <class T>
PendingTensor owned(std::string dtype, Shape shape, std::vector<T> values) {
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
            file.write(std::vector<std::uint8_t>(
                size - table.packed().size()));  // The last row's padding.
          }};
}

std::vector<std::uint8_t> stored_codes(const ref::QuantizedMatrix& matrix, std::size_t row_bytes) {
  if (matrix.bits == 8) return {matrix.codes.begin(), matrix.codes.end()};
  std::vector<std::uint8_t> bytes(matrix.outputs * row_bytes);
  for (std::size_t i = 0; i < matrix.codes.size(); ++i) {
    const std::size_t k = i % matrix.grouping.inputs;
    bytes[i / matrix.grouping.inputs * row_bytes + k / 2] |=
        static_cast<std::uint8_t>((matrix.codes[i] & 0xf) << k % 2 * 4);
  }
  return bytes;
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
  Parts parts = {{".bias", owned("F32", {shape[0]}, std::move(stored.bias))}};
  auto* matrix = std::get_if<ref::QuantizedMatrix>(&stored.weights);
  parts[".weight"] =
      owned(dtype, shape,
            matrix != nullptr ? stored_codes(*matrix, shape[1])
                              : stored_floats(std::get<1>(stored.weights), float_type(type)));
  if (matrix == nullptr) return parts;
  const Shape groups = {shape[0], matrix->grouping.weight_groups()};
  parts[".scales"] = owned("F32", groups, std::move(matrix->scales));
  if (!matrix->zero_points.empty())
    parts[".zero_points"] = owned("I8", groups, std::move(matrix->zero_points));
  return parts;
}

template <class Span>
Parts plain_tensor(const char* dtype, Span values, std::span<const std::size_t> shape) {
  require_valid(shape, "the shape");
  std::size_t count = 1;
  for (const std::size_t size : shape) count = checked_product(count, size, "the shape");
  require_exact_size(values, count, "the tensor");
  const auto* bytes = static_cast<const std::uint8_t*>(values.data());
  return {{"", owned(dtype, {shape.begin(), shape.end()},
                     std::vector(bytes, bytes + values.size_bytes()))}};
}

template <class Conv>
Parts filter_parts(const Conv& layer, Shape bias_shape) {
  FloatWeights stored = stored_weights(layer);
  const Conv2dShape& shape = layer.shape();
  bias_shape.push_back(shape.out_channels);
  Shape weight_shape = bias_shape;
  weight_shape.insert(weight_shape.end(), {shape.in_channels / layer.options().groups,
                                           shape.kernel.height, shape.kernel.width});
  return {{".weight", owned("F32", weight_shape, std::move(stored.weights))},
          {".bias", owned("F32", bias_shape, std::move(stored.bias))}};
}

}  // namespace

struct ModelWriter::Impl {
  /// A plain tensor has no record. An entry reserves the names of the parts that it lacks too,
  /// since a reader would take such a tensor for one of them.
  void add(std::string_view name, EntryKind kind, Json record, const Parts& parts) {
    model::to_json_text(name);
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

// Made on first use, where a lack of memory can be reported.
ModelWriter::Impl& ModelWriter::contents() {
  if (!impl_) impl_ = std::make_unique<Impl>();
  return *impl_;
}

Status ModelWriter::add(std::string_view name, const EmbeddingTable& table) {
  return guarded([&] {
    contents().add(name, EntryKind::table, describe(EntryKind::table, table.spec()),
                   {{"", rows_of(table)}});
  });
}

Status ModelWriter::add(std::string_view name, const EmbeddingBag& bag) {
  return guarded([&] {
    Json record = describe(EntryKind::table, bag.table().spec());
    record["lookup"] = model::to_record(bag.options());
    Parts parts = {{"", rows_of(bag.table())}};
    const std::span<const std::int32_t> map = bag.options().row_map;
    if (!map.empty())
      parts[".row_map"] = owned("I32", {map.size()}, std::vector(map.begin(), map.end()));
    contents().add(name, EntryKind::table, std::move(record), parts);
  });
}

Status ModelWriter::add(std::string_view name, const Linear& layer) {
  return guarded([&] {
    contents().add(name, EntryKind::linear,
                   describe(EntryKind::linear, layer.shape(), layer.options()), parts_of(layer));
  });
}

Status ModelWriter::add(std::string_view name, const Conv2d& layer) {
  return guarded([&] {
    contents().add(name, EntryKind::conv2d,
                   describe(EntryKind::conv2d, layer.shape(), layer.options()),
                   filter_parts(layer, {}));
  });
}

Status ModelWriter::add(std::string_view name, const LocalConv2d& layer) {
  return guarded([&] {
    contents().add(
        name, EntryKind::local_conv2d,
        describe(EntryKind::local_conv2d, layer.shape(), layer.options(), layer.image_size()),
        filter_parts(layer, {layer.output_size().height, layer.output_size().width}));
  });
}

Status ModelWriter::add(std::string_view name, const BatchNorm& layer) {
  return guarded([&] {
    const BatchNormParameters stored = stored_parameters(layer);
    const std::array values = {stored.mean, stored.variance, stored.weight, stored.bias};
    const auto* next = values.data();
    Parts parts;
    for (const std::string_view suffix : model::part_suffixes(EntryKind::batch_norm)) {
      parts[std::string(suffix)] =
          owned("F32", {layer.channels()}, std::vector(next->begin(), next->end()));
      ++next;
    }
    contents().add(name, EntryKind::batch_norm, describe(EntryKind::batch_norm, layer.options()),
                   parts);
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
