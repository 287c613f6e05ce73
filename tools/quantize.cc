#include <fnmatch.h>

#include <filesystem>
#include <iomanip>
#include <sstream>

#include "commands.h"
#include "embedding/table_spec.h"
#include "model/catalog.h"
#include "model/layout.h"
#include "model/record.h"
#include "output.h"
#include "table_stream.h"

namespace quantjit::tool {
namespace {

struct Rule {
  std::string glob;
  RowFormat format;
};

struct Table {
  std::string name;
  const model::Tensor* source;
  TableSpec spec;
  QuantizationError error = {};

  std::size_t size() const { return spec.rows * spec.row_stride; }
};

RowFormat parse_bits(const std::string& bits) {
  const std::map<std::string, RowFormat> formats = {
      {"8", RowFormat::int8},     {"int8_inline", RowFormat::int8_inline},
      {"4", RowFormat::int4},     {"2", RowFormat::int2},
      {"16", RowFormat::float16}, {"bf16", RowFormat::bfloat16}};
  require(formats.contains(bits), "the bit width ", model::in_quotes(bits),
          " is not 8, int8_inline, 4, 2, 16 or bf16");
  return formats.at(bits);
}

std::vector<Rule> parse_rules(const QuantizeRequest& request) {
  std::vector<Rule> rules;
  for (const std::string& pattern : request.patterns) {
    const std::size_t equals = pattern.rfind('=');
    rules.push_back(
        {pattern.substr(0, equals),
         parse_bits(equals == std::string::npos ? request.bits : pattern.substr(equals + 1))});
  }
  return rules;
}

/// The float matrices to quantize. Each takes the format of the first rule that matches its name.
std::vector<Table> pick_tables(const model::Catalog& catalog, const QuantizeRequest& request) {
  std::map<std::string, Table> tables;
  for (const Rule& rule : parse_rules(request)) {
    bool matched = false;
    for (const ModelEntry& entry : catalog.entries()) {
      if (entry.kind != EntryKind::tensor || entry.shape.size() != 2 ||
          !catalog.part(entry, "").float_type())
        continue;
      if (fnmatch(rule.glob.c_str(), entry.name.c_str(), 0) != 0) continue;
      matched = true;
      if (tables.contains(entry.name)) continue;  // It need not fit the format of a later rule.
      TableSpec spec{entry.shape[0], entry.shape[1], rule.format,
                     request.tbe ? RowLayout::tbe : RowLayout::pytorch};
      spec.row_stride = model::within(model::in_quotes(entry.name),
                                      [&] { return checked_geometry(spec).stride; });
      require(catalog.find_part(entry, ".row_map") == nullptr,
              model::in_quotes(entry.name + ".row_map"), " would be taken for the table's row map");
      tables.emplace(entry.name, Table{entry.name, &catalog.part(entry, ""), spec});
    }
    require(matched, "no two-dimensional float tensor matches ", model::in_quotes(rule.glob),
            "; `quantjit inspect` lists the names, and --match takes a pattern");
  }
  std::vector<Table> picked;
  picked.reserve(tables.size());
  for (const auto& entry : tables) picked.push_back(entry.second);
  return picked;
}

void write_model(const model::Catalog& catalog, const QuantizeRequest& request,
                 std::vector<Table>& tables) {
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
  for (Table& table : tables) {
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

void report(const std::vector<Table>& tables, std::size_t copied, const std::string& out,
            bool as_json) {
  model::Json list = model::Json::array();
  Rows rows = {{"table", "shape", "format", "before", "after", "relative error", "largest error"}};
  for (const Table& table : tables) {
    const std::string format(spelling(table.spec.format));
    list.push_back({{"name", table.name},
                    {"shape", table.source->shape},
                    {"format", format},
                    {"bytes_before", table.source->bytes.size()},
                    {"bytes_after", table.size()},
                    {"relative_error", table.error.relative},
                    {"largest_error", table.error.largest}});
    rows.push_back({table.name, shape_text(table.source->shape), format,
                    size_text(table.source->bytes.size()), size_text(table.size()),
                    three_digits(100 * table.error.relative) + "%",
                    three_digits(table.error.largest)});
  }
  const std::size_t size = std::filesystem::file_size(out);
  if (as_json) return print_json({{"tables", list}, {"tensors_copied", copied}, {"bytes", size}});
  print_table(rows);
  print_table(
      {{concat("Wrote ", size_text(size), ", with ", copied, " other tensors unchanged.")}});
}

}  // namespace

void quantize(const QuantizeRequest& request, bool as_json) {
  const model::Catalog catalog(request.in);
  for (const std::string& path : catalog.checkpoint().paths) {
    std::error_code missing;
    require(!std::filesystem::equivalent(path, request.out, missing),
            "the output would replace the input, and quantizing loses precision");
  }
  std::vector<Table> tables = pick_tables(catalog, request);
  write_model(catalog, request, tables);
  report(tables, catalog.checkpoint().tensors.size() - tables.size(), request.out, as_json);
}

}  // namespace quantjit::tool
