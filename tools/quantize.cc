#include <filesystem>
#include <iomanip>
#include <sstream>

#include "commands.h"
#include "linear/stored.h"
#include "model/elements.h"
#include "model/entry_parts.h"
#include "model/layout.h"
#include "model/model_rows.h"
#include "model/record.h"
#include "output.h"
#include "ref/row_geometry.h"
#include "selection.h"

namespace quantjit::tool {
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

void write_model(const model::Catalog& catalog, const QuantizeRequest& request, Selection& chosen) {
  std::size_t total = 0;
  for (const auto& entry : catalog.checkpoint().tensors) total += entry.second.bytes.size();
  Progress progress(total);
  const auto advance = [&progress](const std::string& name) {
    return [&progress, name](std::size_t bytes) { progress.advance(bytes, name); };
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

std::string three_digits(double value) {
  std::ostringstream text;
  text << std::setprecision(3) << value;
  return text.str();
}

/// Describes one table or layer both ways: it adds a row, and returns the same as JSON.
model::Json describe(const std::string& name, const char* kind, const model::Tensor& source,
                     std::string_view format, std::size_t size, const QuantizationError& error,
                     Rows& rows) {
  const auto [column, share] = error.worst_column();
  rows.push_back({name, kind, shape_text(source.shape), std::string(format),
                  size_text(source.bytes.size()), size_text(size),
                  three_digits(100 * error.relative()) + "%", three_digits(error.largest()),
                  concat(column, ": ", three_digits(100 * share), "% of its spread")});
  return {{"name", name},
          {"shape", source.shape},
          {"format", format},
          {"bytes_before", source.bytes.size()},
          {"bytes_after", size},
          {"relative_error", error.relative()},
          {"largest_error", error.largest()},
          {"worst_column", column},
          {"worst_column_error", share}};
}

void report(const Selection& chosen, std::size_t copied, const std::string& out, bool as_json) {
  const std::size_t size = std::filesystem::file_size(out);
  const model::Json empty = model::Json::array();
  model::Json result = {{"tables", empty},
                        {"linear_layers", empty},
                        {"notes", empty},
                        {"tensors_copied", copied},
                        {"bytes", size}};
  Rows rows = {{"name", "stored as", "shape", "format", "before", "after", "relative error",
                "largest error", "worst column"}};
  Rows lines = {
      {concat("Wrote ", size_text(size), ", with ", copied, " other tensors unchanged.")}};
  for (const Table& table : chosen.tables) {
    result["tables"].push_back(describe(table.name, "embedding table", *table.source,
                                        spelling(table.spec.format), table.size(), table.error,
                                        rows));
    if (!table.looks_like_linear) continue;
    lines.push_back({concat("Note: ", table.name,
                            " is now an embedding table. If it is the weight of "
                            "a linear layer, match it with --linear instead.")});
    result["notes"].push_back(lines.back()[0]);
  }
  for (const std::string& name : chosen.left_in_float) {
    lines.push_back({concat("Note: ", name,
                            " stays float, since int8 would swamp one of its columns. To quantize "
                            "it anyway, give a bit width.")});
    result["notes"].push_back(lines.back()[0]);
  }
  for (const LinearLayer& layer : chosen.layers) {
    result["linear_layers"].push_back(describe(layer.name, "linear layer", *layer.source,
                                               spelling(layer.options.weight_type), layer.size,
                                               layer.error, rows));
  }
  if (as_json) return print_json(result);
  print_table(rows);
  print_table(lines);
}

}  // namespace

void quantize(const QuantizeRequest& request, bool as_json) {
  const model::Catalog catalog(request.in);
  require_other_file(catalog.checkpoint(), request.out,
                     "the input, and quantizing loses precision");
  model::require_writable(request.out);
  Selection chosen = select_tensors(catalog, request);
  write_model(catalog, request, chosen);
  std::size_t copied = catalog.checkpoint().tensors.size() - chosen.tables.size();
  for (const LinearLayer& layer : chosen.layers) copied -= layer.bias != nullptr ? 2 : 1;
  report(chosen, copied, request.out, as_json);
}

}  // namespace quantjit::tool
