#include "rewrite/selection.h"

#include <fnmatch.h>

#include <set>

#include "base/validate.h"
#include "model/elements.h"
#include "rows/table_spec.h"

namespace quantjit::rewrite {
namespace {

constexpr const char* kDefaultPattern = "*[Ee]mb*";
constexpr std::string_view kWeightSuffix = ".weight";

bool matches(const std::string& glob, const std::string& name) {
  return fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

RowFormat table_format(const std::string& bits) {
  const std::map<std::string, RowFormat> formats = {{"8", RowFormat::int8},
                                                    {"int8_inline", RowFormat::int8_inline},
                                                    {"4", RowFormat::int4},
                                                    {"2", RowFormat::int2},
                                                    {"16", RowFormat::float16},
                                                    {"bf16", RowFormat::bfloat16},
                                                    {"float8_e4m3", RowFormat::float8_e4m3},
                                                    {"float8_e5m2", RowFormat::float8_e5m2}};
  require(formats.contains(bits), "the bit width ", model::in_quotes(bits),
          " is not 8, int8_inline, 4, 2, 16, bf16, float8_e4m3 or float8_e5m2");
  return formats.at(bits);
}

// One scale for a whole row of weights is too coarse at 4 bits.
LinearOptions layer_options(const std::string& format) {
  const std::map<std::string, LinearOptions> options = {
      {"8", {}},
      {"balanced", {.int8_mode = Int8Mode::balanced}},
      {"fast", {.int8_mode = Int8Mode::fast}},
      {"4", {.weight_type = WeightType::int4, .weight_group = 32}},
      {"16", {.weight_type = WeightType::float16}},
      {"bf16", {.weight_type = WeightType::bfloat16}}};
  require(options.contains(format), "the format ", model::in_quotes(format),
          " of a linear layer is not 8, balanced, fast, 4, 16 or bf16");
  return options.at(format);
}

class Selector {
 public:
  Selector(const model::Catalog& catalog, const QuantizeRequest& request)
      : catalog_(catalog), request_(request) {}

  Selection select() {
    for (const std::string& pattern : request_.linear_patterns) {
      const LinearOptions options = layer_options(format_in(pattern, "8"));
      for (const ModelEntry* entry : claim(pattern, true)) add_layer(*entry, options);
    }
    for (const std::string& pattern : request_.patterns) add_tables(pattern, true);
    if (request_.patterns.empty()) add_tables(kDefaultPattern, chosen_.layers.empty());
    std::ranges::sort(chosen_.tables, {}, &Table::name);
    return chosen_;
  }

 private:
  static std::string format_in(const std::string& pattern, const std::string& usual) {
    const std::size_t equals = pattern.rfind('=');
    return equals == std::string::npos ? usual : pattern.substr(equals + 1);
  }

  /// The float matrices that match, and that no earlier pattern has taken.
  std::vector<const ModelEntry*> claim(const std::string& pattern, bool must_match) {
    const std::string glob = pattern.substr(0, pattern.rfind('='));
    std::vector<const ModelEntry*> claimed;
    bool matched = false;
    std::string reason = "`quantjit inspect` lists the names, and --match takes a pattern";
    for (const ModelEntry& entry : catalog_.entries()) {
      if (entry.kind != EntryKind::tensor || entry.shape.size() != 2 || !matches(glob, entry.name))
        continue;
      if (!holds_floats(catalog_.part(entry, ""))) {
        reason = concat(model::in_quotes(entry.name), " does, but it is ",
                        model::in_quotes(entry.format),
                        ", and only F64, F32, F16 and BF16 are quantized");
        continue;
      }
      matched = true;
      if (taken_.insert(&entry).second) claimed.push_back(&entry);
    }
    require(matched || !must_match, "no two-dimensional float tensor matches ",
            model::in_quotes(glob), "; ", reason);
    return claimed;
  }

  /// The tensor NAME + `suffix` beside a tensor NAME.weight, or null.
  const model::Tensor* sibling(const ModelEntry& weight, std::string_view suffix) const {
    if (!weight.name.ends_with(kWeightSuffix)) return nullptr;
    return catalog_.find_part({.name = layer_name(weight), .format = {}, .shape = {}}, suffix);
  }

  static std::string layer_name(const ModelEntry& weight) {
    return weight.name.substr(0, weight.name.size() - kWeightSuffix.size());
  }

  void add_tables(const std::string& pattern, bool must_match) {
    const bool is_given = pattern.find('=') != std::string::npos || !request_.bits.empty();
    const RowFormat format = table_format(is_given ? format_in(pattern, request_.bits) : "8");
    for (const ModelEntry* entry : claim(pattern, must_match)) {
      TableSpec spec{entry->shape[0], entry->shape[1], format,
                     request_.tbe ? RowLayout::tbe : RowLayout::pytorch};
      spec.row_stride = model::within(model::in_quotes(entry->name),
                                      [&] { return checked_geometry(spec).stride; });
      if (!is_given && model::within(model::in_quotes(entry->name), [&] {
            return int8_swamps_a_column(catalog_.part(*entry, ""), spec);
          })) {
        chosen_.left_in_float.push_back(entry->name);
        continue;
      }
      require(catalog_.find_part(*entry, ".row_map") == nullptr,
              model::in_quotes(entry->name + ".row_map"),
              " would be taken for the table's row map");
      chosen_.tables.push_back(
          {entry->name, &catalog_.part(*entry, ""), spec,
           sibling(*entry, ".bias") != nullptr || !matches(kDefaultPattern, entry->name)});
    }
  }

  void add_layer(const ModelEntry& entry, const LinearOptions& options) {
    require(entry.name.ends_with(kWeightSuffix), "--linear matches ", model::in_quotes(entry.name),
            ", but a layer's weight is called NAME.weight");
    model::within(model::in_quotes(entry.name), [&] {
      validate(LinearShape{entry.shape[1], entry.shape[0]});
    });
    for (const char* suffix : {"", ".scales", ".zero_points"}) {
      require(sibling(entry, suffix) == nullptr, model::in_quotes(layer_name(entry) + suffix),
              " would be taken for a part of the linear layer");
    }
    chosen_.layers.push_back(
        {layer_name(entry), &catalog_.part(entry, ""), sibling(entry, ".bias"), options});
  }

  const model::Catalog& catalog_;
  const QuantizeRequest& request_;
  std::set<const ModelEntry*> taken_;
  Selection chosen_;
};

}  // namespace

Selection select_tensors(const model::Catalog& catalog, const QuantizeRequest& request) {
  return Selector(catalog, request).select();
}

}  // namespace quantjit::rewrite
