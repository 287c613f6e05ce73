// The description of every public enum and options struct; base/description.h explains the form.
// Model files use these names and spellings, so one that has been released may never change.
#pragma once

#include <limits>

#include <quantjit/interaction.h>
#include <quantjit/model_file.h>
#include <quantjit/top_k.h>

#include "base/description.h"
#include "base/isa_table.h"

namespace quantjit {

// What several operators share.

template <>
inline constexpr auto kSpellings<FloatType> = spelled("float32", "float16", "bfloat16");
template <>
inline constexpr auto kSpellings<IndexType> = spelled("int32", "int64");
template <>
inline constexpr auto kSpellings<Overflow> = spelled("infinity", "saturate");

template <>
inline constexpr auto kSpellings<DeviceKind> = spelled("cpu", "cuda");

constexpr Between<int> kScaleExponents{-60, 60};
constexpr Between<int> kGpuIndices{0, 255};

template <>
inline constexpr auto kFields<Device> = fields(  //
    field("kind", &Device::kind).not_stored(),
    field("index", &Device::index, kGpuIndices).not_stored());

template <>
inline constexpr auto kFields<OutputFormat> = fields(  //
    field("type", &OutputFormat::type),
    field("scale_log2", &OutputFormat::scale_log2, kScaleExponents),
    field("overflow", &OutputFormat::overflow));

template <>
inline constexpr auto kFields<Activation> = fields(  //
    field("min", &Activation::min),                  //
    field("max", &Activation::max));

// Embedding tables and lookups.

template <>
inline constexpr auto kSpellings<RowFormat> = spelled("int8", "int4", "int2", "float16", "bfloat16",
                                                      "float32", "int8_inline", "float8_e4m3",
                                                      "float8_e5m2");
template <>
inline constexpr auto kSpellings<RowLayout> = spelled("pytorch", "tbe");
template <>
inline constexpr auto kSpellings<RangeMethod> = spelled("min_max", "min_error");
template <>
inline constexpr auto kSpellings<Pooling> = spelled("sum", "mean", "max", "none");
template <>
inline constexpr auto kSpellings<OffsetFormat> = spelled("starts", "starts_and_end", "lengths");
template <>
inline constexpr auto kSpellings<WeightFormat> = spelled("per_lookup", "positional");
template <>
inline constexpr auto kSpellings<Pruning> = spelled("none", "minus_one");
template <>
inline constexpr auto kSpellings<OnBadIndex> = spelled("fail", "skip");
template <>
inline constexpr auto kSpellings<IdMapping> = spelled("rows", "modulo", "signed_modulo");

template <>
inline constexpr auto kFields<TableSpec> = fields(  //
    field("rows", &TableSpec::rows).required(),
    field("dim", &TableSpec::dim, Between<std::size_t>{1, 1 << 20}).required(),
    field("format", &TableSpec::format),  //
    field("layout", &TableSpec::layout),  //
    field("row_stride", &TableSpec::row_stride));

template <>
inline constexpr auto kFields<QuantizeOptions> = fields(  //
    field("range_method", &QuantizeOptions::range),
    field("executor", &QuantizeOptions::executor).not_stored(),
    field("isa", &QuantizeOptions::isa).not_stored());

template <>
inline constexpr auto kFields<DequantizeOptions> = fields(  //
    field("executor", &DequantizeOptions::executor).not_stored(),
    field("isa", &DequantizeOptions::isa).not_stored());

template <>
inline constexpr auto kFields<EmbeddingBagOptions> = fields(  //
    field("mode", &EmbeddingBagOptions::mode).called("the pooling mode"),
    field("offsets", &EmbeddingBagOptions::offsets),
    field("weights", &EmbeddingBagOptions::weights),  //
    field("out_", &EmbeddingBagOptions::output),
    field("padding_idx", &EmbeddingBagOptions::padding_idx),
    field("pruning", &EmbeddingBagOptions::pruning),
    field("row_map", &EmbeddingBagOptions::row_map).not_stored(),  // Files hold it as a tensor.
    field("on_bad_index", &EmbeddingBagOptions::on_bad_index),
    field("isa", &EmbeddingBagOptions::isa).not_stored(),
    field("row_map_owner", &EmbeddingBagOptions::row_map_owner).not_stored(),
    field("ids", &EmbeddingBagOptions::ids),  //
    field("device_", &EmbeddingBagOptions::device));

template <>
inline constexpr auto kFields<UpdateOptions> = fields(  //
    field("id_mapping", &UpdateOptions::id_mapping), field("range_method", &UpdateOptions::range),
    field("executor", &UpdateOptions::executor).not_stored(),
    field("isa", &UpdateOptions::isa).not_stored());

// The linear layer.

template <>
inline constexpr auto kSpellings<WeightType> = spelled("int8", "int4", "float16", "bfloat16",
                                                       "float32");
template <>
inline constexpr auto kSpellings<WeightScales> = spelled("per_channel", "per_tensor");
template <>
inline constexpr auto kSpellings<WeightRange> = spelled("symmetric", "with_zero_points");
template <>
inline constexpr auto kSpellings<Int8Mode> = spelled("accurate", "balanced", "fast");

constexpr Between<std::size_t> kLinearSizes{1, 1 << 24};
constexpr OneOf<5> kGroupSizes{{0, 32, 64, 128, 256}};

template <>
inline constexpr auto kFields<LinearShape> = fields(  //
    field("inputs", &LinearShape::inputs, kLinearSizes).required(),
    field("outputs", &LinearShape::outputs, kLinearSizes).required());

template <>
inline constexpr auto kFields<LinearOptions> = fields(  //
    field("weight_type", &LinearOptions::weight_type).stored_as("format"),
    field("weight_group", &LinearOptions::weight_group, kGroupSizes),
    field("activation_group", &LinearOptions::activation_group, kGroupSizes),
    field("weight_scales", &LinearOptions::weight_scales),
    field("weight_range", &LinearOptions::weight_range),
    field("clamp_", &LinearOptions::activation),
    field("input_scale_log2", &LinearOptions::input_scale_log2, kScaleExponents),
    field("out_", &LinearOptions::output),           //
    field("isa", &LinearOptions::isa).not_stored(),  //
    field("int8_mode", &LinearOptions::int8_mode),   //
    field("device_", &LinearOptions::device));

// The dot interaction.

template <>
inline constexpr auto kSpellings<FirstFeature> = spelled("omit", "prepend");

template <>
inline constexpr auto kFields<DotInteractionShape> = fields(  //
    field("features", &DotInteractionShape::features, Between<std::size_t>{2, 1024}).required(),
    field("dim", &DotInteractionShape::dim, Between<std::size_t>{1, 1 << 16}).required());

template <>
inline constexpr auto kFields<DotInteractionOptions> = fields(  //
    field("first_feature", &DotInteractionOptions::first_feature),
    field("isa", &DotInteractionOptions::isa).not_stored(),  //
    field("device_", &DotInteractionOptions::device));

// Top-k.

template <>
inline constexpr auto kSpellings<MaskFormat> = spelled("bytes", "bits");

template <>
inline constexpr auto kFields<TopKOptions> = fields(  //
    field("isa", &TopKOptions::isa).not_stored(),     //
    field("device_", &TopKOptions::device));

// Convolution.

constexpr Between<std::size_t> kConvChannels{1, 1 << 20};
constexpr Between<std::size_t> kWindowSizes{1, 1 << 16};
constexpr Between<std::size_t> kPaddingSizes{0, 1 << 16};

template <>
inline constexpr auto kFields<Size2d> = fields(  //
    field("height", &Size2d::height),            //
    field("width", &Size2d::width));

template <>
inline constexpr auto kFields<Padding2d> = fields(  //
    field("top", &Padding2d::top),                  //
    field("left", &Padding2d::left),                //
    field("bottom", &Padding2d::bottom),            //
    field("right", &Padding2d::right));

template <>
inline constexpr auto kFields<Conv2dShape> = fields(  //
    field("in_channels", &Conv2dShape::in_channels, kConvChannels).required(),
    field("out_channels", &Conv2dShape::out_channels, kConvChannels).required(),
    field("kernel_", &Conv2dShape::kernel, kWindowSizes).required());

template <>
inline constexpr auto kFields<Conv2dOptions> = fields(  //
    field("stride_", &Conv2dOptions::stride, kWindowSizes),
    field("padding_", &Conv2dOptions::padding, kPaddingSizes),
    field("dilation_", &Conv2dOptions::dilation, kWindowSizes),
    field("groups", &Conv2dOptions::groups, kConvChannels),
    field("clamp_", &Conv2dOptions::activation),     //
    field("isa", &Conv2dOptions::isa).not_stored(),  //
    field("device_", &Conv2dOptions::device));

// Batch norm.

template <>
inline constexpr auto kSpellings<ChannelLayout> = spelled("channels_first", "channels_last");

constexpr Between<std::size_t> kNormChannels{1, 1 << 24};
constexpr Between<double> kEpsilons{0, std::numeric_limits<double>::max()};

template <>
inline constexpr auto kFields<BatchNormOptions> = fields(  //
    field("layout", &BatchNormOptions::layout),
    field("type", &BatchNormOptions::type).stored_as("format"),
    field("eps", &BatchNormOptions::eps, kEpsilons),  //
    field("clamp_", &BatchNormOptions::activation),
    field("isa", &BatchNormOptions::isa).not_stored(),  //
    field("device_", &BatchNormOptions::device));

// Model files.

template <>
inline constexpr auto kSpellings<EntryKind> = spelled("tensor", "table", "linear", "conv2d",
                                                      "local_conv2d", "batch_norm", "keyed_table");
template <>
inline constexpr auto kSpellings<TableMemory> = spelled("huge_pages", "resident", "pinned",
                                                        "mapped", "live");

template <>
inline constexpr auto kFields<LoadOptions> = fields(  //
    field("memory", &LoadOptions::memory),            //
    field("isa", &LoadOptions::isa).not_stored(),
    field("on_bad_index", &LoadOptions::on_bad_index),  //
    field("ids", &LoadOptions::ids),                    //
    field("device_", &LoadOptions::device));

}  // namespace quantjit
