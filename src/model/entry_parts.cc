#include "model/entry_parts.h"

#include "base/cpu_facts.h"
#include "batch_norm/stored.h"
#include "conv/stored.h"
#include "linear/stored.h"
#include "linear/weights.h"
#include "model/catalog.h"
#include "model/int4_codes.h"
#include "ref/row_geometry.h"
#include "rows/whole_table_pass.h"

namespace quantjit::model {
namespace {

/// A table in memory ends with its last row's data, so that row's padding is not looked at.
bool is_padded_with_zeros(const EmbeddingTable& table, std::size_t row_bytes) {
  const TableSpec& spec = table.spec();
  const std::size_t padding = spec.row_stride - row_bytes;
  if (padding > std::max(row_bytes, 2 * kCacheLine)) return false;
  const WholeTablePass pass(table);
  for (std::size_t row = 0; padding != 0 && row + 1 < spec.rows; ++row) {
    const Bytes gap = table.packed().subspan(row * spec.row_stride + row_bytes, padding);
    if (std::ranges::any_of(gap, [](std::uint8_t byte) { return byte != 0; })) return false;
  }
  return true;
}

void write_rows(const EmbeddingTable& table, std::size_t stride, AtomicFile& file) {
  const TableSpec& spec = table.spec();
  const std::size_t row_bytes = ref::geometry_of(spec).row_bytes;
  const WholeTablePass pass(table);
  if (spec.row_stride == row_bytes) return file.write(table.packed());
  const std::vector<std::uint8_t> padding(stride - row_bytes);
  PieceWriter pieces(file);
  for (std::size_t row = 0; row < spec.rows; ++row) {
    pieces.add(table.packed().subspan(row * spec.row_stride, row_bytes));
    pieces.add(padding);
  }
  pieces.flush();
}

std::vector<std::uint8_t> stored_codes(const ref::QuantizedMatrix& matrix) {
  if (matrix.bits == 4) return pack_int4(matrix.codes, matrix.grouping.inputs);
  return {matrix.codes.begin(), matrix.codes.end()};
}

std::vector<std::uint8_t> stored_floats(const std::vector<float>& values, FloatType type) {
  std::vector<std::uint8_t> bytes(values.size() * size_of(type));
  for (std::size_t i = 0; i < values.size(); ++i)
    ref::store_float(bytes.data(), type, i, values[i]);
  return bytes;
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

TableSpec stored_spec(const EmbeddingTable& table) {
  TableSpec spec = table.spec();
  const std::size_t row_bytes = ref::geometry_of(spec).row_bytes;
  if (!is_padded_with_zeros(table, row_bytes)) spec.row_stride = row_bytes;
  return spec;
}

PendingTensor rows_of(const EmbeddingTable& table, const TableSpec& stored) {
  const std::size_t stride = stored.row_stride;
  return {"U8", {stored.rows, stride}, stored.rows * stride, [table, stride](AtomicFile& file) {
            write_rows(table, stride, file);
          }};
}

Parts parts_of(const Linear& layer) {
  LinearWeights stored = stored_weights(layer);
  const WeightType type = layer.options().weight_type;
  const auto [dtype, shape] = linear_weight_form(layer.shape(), type);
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

Parts parts_of(const Conv2d& layer) { return filter_parts(layer, {}); }

Parts parts_of(const LocalConv2d& layer) {
  return filter_parts(layer, {layer.output_size().height, layer.output_size().width});
}

Parts parts_of(const BatchNorm& layer) {
  const BatchNormParameters stored = stored_parameters(layer);
  // In the order of `part_suffixes`.
  const std::array values = {stored.mean, stored.variance, stored.weight, stored.bias};
  const auto* next = values.data();
  Parts parts;
  for (const std::string_view suffix : part_suffixes(EntryKind::batch_norm)) {
    parts[std::string(suffix)] =
        owning_tensor("F32", {layer.channels()}, std::vector(next->begin(), next->end()));
    ++next;
  }
  return parts;
}

}  // namespace quantjit::model
