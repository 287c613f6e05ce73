// quantjit's layout: a JSON object in the metadata that describes each table and layer.
// docs/model_files.md is its specification. Released files must load for good, so no key or
// spelling here may change.
#pragma once

#include <array>
#include <cmath>

#include <quantjit/model_file.h>

#include "base/options.h"
#include "model/json.h"
#include "model/safetensors.h"

namespace quantjit::model {

constexpr std::size_t kFormatVersion = 1;

/// The layouts of all the checkpoint's files, merged; empty if they have none.
Json read_layout(const Checkpoint& checkpoint);
/// Adds the version and the layout.
void set_layout(Metadata& metadata, const Json& layout);

/// The tensors that an entry may own are called its name plus one of these.
std::span<const std::string_view> part_suffixes(EntryKind kind);

// Each `fields` lists a struct's keys once, for both reading and writing.

void fields(TableSpec& spec, auto&& field) {
  field("rows", spec.rows);
  field("dim", spec.dim);
  field("format", spec.format);
  field("layout", spec.layout);
  field("row_stride", spec.row_stride);
}

void fields(OutputFormat& format, auto&& field) {
  field("out_type", format.type);
  field("out_scale_log2", format.scale_log2);
  field("out_overflow", format.overflow);
}

void fields(Activation& activation, auto&& field) {
  field("clamp_min", activation.min);
  field("clamp_max", activation.max);
}

void fields(EmbeddingBagOptions& options, auto&& field) {
  field("mode", options.mode);
  field("offsets", options.offsets);
  field("weights", options.weights);
  field("padding_idx", options.padding_idx);
  field("pruning", options.pruning);
  field("on_bad_index", options.on_bad_index);
  fields(options.output, field);
}

void fields(LinearShape& shape, auto&& field) {
  field("inputs", shape.inputs);
  field("outputs", shape.outputs);
}

void fields(LinearOptions& options, auto&& field) {
  field("format", options.weight_type);
  field("weight_group", options.weight_group);
  field("activation_group", options.activation_group);
  field("weight_scales", options.weight_scales);
  field("weight_range", options.weight_range);
  field("input_scale_log2", options.input_scale_log2);
  fields(options.activation, field);
  fields(options.output, field);
}

void fields(Conv2dShape& shape, auto&& field) {
  field("in_channels", shape.in_channels);
  field("out_channels", shape.out_channels);
  field("kernel_height", shape.kernel.height);
  field("kernel_width", shape.kernel.width);
}

void fields(Conv2dOptions& options, auto&& field) {
  field("stride_height", options.stride.height);
  field("stride_width", options.stride.width);
  field("dilation_height", options.dilation.height);
  field("dilation_width", options.dilation.width);
  field("padding_top", options.padding.top);
  field("padding_left", options.padding.left);
  field("padding_bottom", options.padding.bottom);
  field("padding_right", options.padding.right);
  field("groups", options.groups);
  fields(options.activation, field);
}

void fields(Size2d& image, auto&& field) {
  field("image_height", image.height);
  field("image_width", image.width);
}

void fields(BatchNormOptions& options, auto&& field) {
  field("layout", options.layout);
  field("format", options.type);
  field("eps", options.eps);
  fields(options.activation, field);
}

template <class T>
Json field_to_json(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return spelling(value);
  } else if constexpr (std::is_floating_point_v<T>) {
    return std::isfinite(value) ? Json(value) : Json(value > 0 ? "inf" : "-inf");
  } else if constexpr (std::is_integral_v<T>) {
    return value;
  } else {
    return value ? Json(*value) : Json();
  }
}

template <class T>
T field_from_json(const Json& json, const char* key) {
  if constexpr (std::is_enum_v<T>) {
    const auto& names = kSpellings<T>;
    const auto found = std::find(names.begin(), names.end(), as_string(json, key));
    require_of_file(found != names.end(), key, " ", in_quotes(as_string(json, key)), " is unknown");
    return static_cast<T>(found - names.begin());
  } else if constexpr (std::is_floating_point_v<T>) {
    const std::string_view text = json.is_string() ? as_string(json, key) : std::string_view();
    if (text == "inf" || text == "-inf") return text == "inf" ? INFINITY : -INFINITY;
    require_of_file(json.is_number(), key, " is not a number");
    return json.get<T>();
  } else if constexpr (std::is_integral_v<T>) {
    const bool fits = json.is_number_unsigned()
                          ? std::in_range<T>(json.get<std::uint64_t>())
                          : json.is_number_integer() && std::in_range<T>(json.get<std::int64_t>());
    require_of_file(fits, key, " is not a whole number in range");
    return json.get<T>();
  } else {
    return json.is_null() ? T() : field_from_json<typename T::value_type>(json, key);
  }
}

template <class... Structs>
Json to_record(Structs... structs) {
  Json record = Json::object();
  (fields(structs, [&](const char* key, const auto& value) { record[key] = field_to_json(value); }),
   ...);
  return record;
}

template <class Struct>
Struct from_record(const Json& record) {
  Struct result;
  fields(result, [&]<class T>(const char* key, T& value) {
    value = field_from_json<T>(member(record, key), key);
  });
  return result;
}

/// An entry of the layout.
template <class... Structs>
Json describe(EntryKind kind, const Structs&... structs) {
  Json record = to_record(structs...);
  record["kind"] = spelling(kind);
  return record;
}

}  // namespace quantjit::model
