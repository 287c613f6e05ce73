#include "linear/stored.h"
#include "model/elements.h"
#include "model/entry_parts.h"
#include "model/layout.h"
#include "model/model_rows.h"
#include "model/record.h"
#include "ref/row_geometry.h"
#include "rewrite/selection.h"

namespace quantjit::rewrite {
namespace {

/// Replaces the layer's weight and bias by the tensors of a quantized layer.
void add_layer(LinearLayer& layer, model::PendingTensors& tensors, model::Json& layout) {
  const std::vector<float> weights = read_floats(*layer.source, layer.name + ".weight");
  const std::vector<float> bias =
      layer.bias != nullptr ? read_floats(*layer.bias, layer.name + ".bias") : std::vector<float>();
  const LinearShape shape{layer.source->shape[1], layer.source->shape[0]};
  const Linear plan = model::within(model::in_quotes(layer.name), [&] {
    return unwrap(Linear::create(shape, weights, bias, layer.options));
  });
  layout[layer.name] = model::entry_record(EntryKind::linear, shape, layer.options);
  for (const auto& [suffix, tensor] : model::parts_of(plan)) {
    tensors[layer.name + suffix] = tensor;
    layer.size += tensor.size;
  }
  layer.error = {shape.outputs, shape.inputs};
  layer.error.add(weights, weight_values(stored_weights(plan)));
}

void write_model(const model::Catalog& catalog, const QuantizeRequest& request, Selection& chosen,
                 const Progress& progress) {
  std::size_t total = 0;
  for (const auto& entry : catalog.checkpoint().tensors) total += entry.second.bytes.size();
  const auto advance = [&](const std::string& name) {
    return [&, name](std::size_t bytes) { progress(bytes, total, name); };
  };

  model::PendingTensors tensors;
  for (const auto& entry : catalog.checkpoint().tensors) {
    const model::Tensor& source = entry.second;
    tensors[entry.first] = {
        source.dtype, source.shape, source.bytes.size(),
        [&](model::AtomicFile& file) { stream_copy(source, file, advance(entry.first)); }};
  }
  model::Json layout = catalog.layout();
  for (LinearLayer& layer : chosen.layers) add_layer(layer, tensors, layout);
  for (Table& table : chosen.tables) {
    const bool searches = request.min_error && ref::geometry_of(table.spec).bits < 8;
    layout[table.name] = model::entry_record(EntryKind::table, table.spec);
    tensors[table.name] = {"U8",
                           {table.spec.rows, table.spec.row_stride},
                           table.size(),
                           [&, searches](model::AtomicFile& file) {
                             table.error = model::within(model::in_quotes(table.name), [&] {
                               return stream_table(
                                   *table.source, table.spec,
                                   searches ? RangeMethod::min_error : RangeMethod::min_max, file,
                                   advance(table.name));
                             });
                           }};
  }
  model::Metadata metadata;
  for (const model::Metadata& shard : catalog.checkpoint().metadata)
    metadata.insert(shard.begin(), shard.end());
  model::set_layout(metadata, layout);
  model::write_safetensors(request.out, tensors, metadata);
}

QuantizedMatrix outcome(const std::string& name, const model::Tensor& source,
                        std::string_view format, std::size_t size, const QuantizationError& error) {
  return {name, source.shape,     std::string(format), source.bytes.size(),
          size, error.relative(), error.largest(),     error.worst_column()};
}

}  // namespace

QuantizeReport quantize(const QuantizeRequest& request, const Progress& progress) {
  const model::Catalog catalog(request.in);
  require_other_file(catalog.checkpoint(), request.out,
                     "the input, and quantizing loses precision");
  model::require_writable(request.out);
  Selection chosen = select_tensors(catalog, request);
  write_model(catalog, request, chosen, progress);
  QuantizeReport report{
      {}, {}, chosen.left_in_float, catalog.checkpoint().tensors.size() - chosen.tables.size()};
  for (const Table& table : chosen.tables) {
    report.tables.push_back(
        outcome(table.name, *table.source, spelling(table.spec.format), table.size(), table.error));
    report.tables.back().looks_like_linear = table.looks_like_linear;
  }
  for (const LinearLayer& layer : chosen.layers) {
    report.layers.push_back(outcome(layer.name, *layer.source, spelling(layer.options.weight_type),
                                    layer.size, layer.error));
    report.tensors_copied -= layer.bias != nullptr ? 2 : 1;
  }
  return report;
}

}  // namespace quantjit::rewrite
