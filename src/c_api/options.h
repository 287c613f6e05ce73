// Converts C's option structs to C++'s. An enumerator is a plain cast, because each C constant has
// its enumerator's value and the operators check the range. test/c_api/options_test.cc fails if a
// field or a constant is left out.
#pragma once

#include <algorithm>
#include <optional>

#include <quantjit/c_api.h>
#include <quantjit/model_file.h>

#include "base/validate.h"

namespace quantjit::c_api {

// C's constants for instruction sets and memory are one higher than C++'s, since zero must mean the
// default.

inline std::int32_t to_c(Isa isa) { return static_cast<std::int32_t>(isa) + QJ_ISA_REFERENCE; }

inline std::optional<Isa> isa_option(std::int32_t isa) {
  require_within(isa, Between<int>{QJ_ISA_DEFAULT, kIsaTable.size()}, "isa");
  return isa == QJ_ISA_DEFAULT ? std::nullopt : std::optional(Isa{isa - QJ_ISA_REFERENCE});
}

/// A zeroed struct must give the defaults, so a zero that is meant takes a flag.
inline double number_or(double usual, double given, std::int32_t is_zero) {
  return given == 0 && is_zero == 0 ? usual : given;
}

template <class T, class Integer>
std::optional<T> if_given(const Integer* value) {
  return value != nullptr ? std::optional(T{*value}) : std::nullopt;
}

inline Device to_cpp(qj_device device) { return {DeviceKind{device.kind}, device.index}; }
inline Size2d to_cpp(qj_size2d size) { return {size.height, size.width}; }

inline OutputFormat to_cpp(qj_output_format format) {
  return {FloatType{format.type}, format.scale_log2, Overflow{format.overflow}};
}

inline Activation to_cpp(qj_activation activation) {
  require_within(activation.kind, Between<int>{0, QJ_ACTIVATION_CLAMP}, "the activation's kind");
  if (activation.kind == QJ_ACTIVATION_CLAMP) return {activation.min, activation.max};
  return activation.kind == QJ_ACTIVATION_RELU ? Activation::relu() : Activation{};
}

inline TableSpec to_cpp(const qj_table_spec& given) {
  return {.rows = given.rows,
          .dim = given.dim,
          .format = RowFormat{given.format},
          .layout = RowLayout{given.layout},
          .row_stride = given.row_stride};
}

// In these three, `executor` wraps `given.executor`. The caller makes it, as it must outlive the
// call.

inline QuantizeOptions quantize_options(const qj_quantize_options& given, Executor* executor) {
  return {.range = RangeMethod{given.range}, .executor = executor, .isa = isa_option(given.isa)};
}

inline DequantizeOptions dequantize_options(const qj_quantize_options& given, Executor* executor) {
  return {.executor = executor, .isa = isa_option(given.isa)};
}

inline UpdateOptions update_options(const qj_update_options& given, Executor* executor) {
  return {.id_mapping = IdMapping{given.id_mapping},
          .range = RangeMethod{given.range},
          .executor = executor,
          .isa = isa_option(given.isa)};
}

inline EmbeddingBagOptions to_cpp(const qj_embedding_bag_options& given) {
  return {.mode = Pooling{given.mode},
          .offsets = OffsetFormat{given.offsets},
          .weights = WeightFormat{given.weights},
          .output = to_cpp(given.output),
          .padding_idx = if_given<std::int64_t>(given.padding_idx),
          .pruning = Pruning{given.pruning},
          .row_map = {given.row_map, given.row_map_size},
          .on_bad_index = OnBadIndex{given.on_bad_index},
          .isa = isa_option(given.isa),
          .ids = IdMapping{given.ids},
          .device = to_cpp(given.device)};
}

inline LinearShape shape_of(const qj_linear_options& given) {
  return {.inputs = given.inputs, .outputs = given.outputs};
}

inline LinearOptions to_cpp(const qj_linear_options& given) {
  return {.weight_type = WeightType{given.weight_type},
          .weight_group = given.weight_group,
          .activation_group = given.activation_group,
          .weight_scales = WeightScales{given.weight_scales},
          .weight_range = WeightRange{given.weight_range},
          .activation = to_cpp(given.activation),
          .input_scale_log2 = given.input_scale_log2,
          .output = to_cpp(given.output),
          .isa = isa_option(given.isa),
          .int8_mode = Int8Mode{given.int8_mode},
          .device = to_cpp(given.device)};
}

inline TopKOptions to_cpp(const qj_top_k_options& given) {
  return {.isa = isa_option(given.isa), .device = to_cpp(given.device)};
}

inline DotInteractionShape shape_of(const qj_dot_interaction_options& given) {
  return {.features = given.features, .dim = given.dim};
}

inline DotInteractionOptions to_cpp(const qj_dot_interaction_options& given) {
  return {.first_feature = FirstFeature{given.first_feature},
          .isa = isa_option(given.isa),
          .device = to_cpp(given.device)};
}

inline Conv2dShape shape_of(const qj_conv2d_options& given) {
  return {.in_channels = given.in_channels,
          .out_channels = given.out_channels,
          .kernel = to_cpp(given.kernel)};
}

inline Conv2dOptions to_cpp(const qj_conv2d_options& given) {
  // A zeroed C struct must give the defaults, and these default to 1.
  const auto or_one = [](std::size_t size) { return std::max<std::size_t>(size, 1); };
  return {.stride = {or_one(given.stride.height), or_one(given.stride.width)},
          .padding = {given.padding[0], given.padding[1], given.padding[2], given.padding[3]},
          .dilation = {or_one(given.dilation.height), or_one(given.dilation.width)},
          .groups = or_one(given.groups),
          .activation = to_cpp(given.activation),
          .isa = isa_option(given.isa),
          .device = to_cpp(given.device)};
}

inline BatchNormOptions to_cpp(const qj_batch_norm_options& given) {
  return {.layout = ChannelLayout{given.layout},
          .type = FloatType{given.type},
          .eps = number_or(BatchNormOptions().eps, given.eps, given.eps_is_zero),
          .activation = to_cpp(given.activation),
          .isa = isa_option(given.isa),
          .device = to_cpp(given.device)};
}

inline LoadOptions to_cpp(const qj_load_options& given) {
  const bool is_default = given.memory == QJ_MEMORY_DEFAULT;
  return {.memory = is_default ? LoadOptions().memory : TableMemory{std::max(given.memory, 0) - 1},
          .isa = isa_option(given.isa),
          .on_bad_index = if_given<OnBadIndex>(given.on_bad_index),
          .ids = if_given<IdMapping>(given.ids),
          .device = to_cpp(given.device)};
}

}  // namespace quantjit::c_api
