// The records in a file's layout hold every described field. These tests work from the
// descriptions, so they cover a new option without being edited.
#include "model/record.h"

#include <cstring>
#include <set>

#include "model/files.h"
#include "model/layout.h"
#include "support/expect.h"

namespace quantjit::test {
namespace {

using model::Json;

/// Calls `visit` with the default value of each struct that records hold.
template <class Visit>
void for_each_stored_struct(const Visit& visit) {
  std::apply([&](auto... defaults) { (visit(defaults), ...); },
             std::tuple<TableSpec, EmbeddingBagOptions, LinearShape, LinearOptions, Conv2dShape,
                        Conv2dOptions, model::LocalImage, BatchNormOptions>());
}

/// Every other enumerator, or one other number.
template <class T>
std::vector<T> other_values(const T& value) {
  if constexpr (kIsOptional<T>) {
    const auto values = other_values(value.value_or(typename T::value_type{}));
    return {values.begin(), values.end()};
  } else if constexpr (std::is_enum_v<T>) {
    std::vector<T> values;
    std::ranges::remove_copy(enumerators<T>(), std::back_inserter(values), value);
    return values;
  } else {
    return {static_cast<T>(value == 3 ? 4 : 3)};
  }
}

/// Calls `visit(key, changed)` for each copy of `object` that differs from it in one stored field.
template <class Struct, class Visit>
void for_each_change(Struct object, const Visit& visit) {
  for_each_field(object, [&]<class T>(const FieldName& field, T& value, const T& default_value,
                                      const auto& /*limit*/) {
    if (!field.is_stored()) return;
    if constexpr (PlainValue<T>) {
      for (const T& other : other_values(default_value)) {
        value = other;
        visit(field.key(), std::as_const(object));
      }
      value = default_value;
    } else {
      ADD_FAILURE() << field.text() << " cannot be put in a record, and is not marked not_stored";
    }
  });
}

TEST(Record, EveryStoredFieldComesBack) {
  for_each_stored_struct([]<class Struct>(const Struct& defaults) {
    for_each_change(defaults, [&](const std::string& key, const Struct& changed) {
      const Json record = model::to_record(changed);
      EXPECT_EQ(Json::diff(model::to_record(defaults), record).size(), 1U) << key;
      const auto loaded = model::from_record<Struct>(Json::parse(record.dump()));
      EXPECT_EQ(model::to_record(loaded).dump(), record.dump()) << key;
    });
  });
}

/// All the keys and spellings that a reader of format version 1 knows. This list never grows.
bool is_in_version1(const std::string& word) {
  constexpr std::string_view kWords =
      " kind table linear conv2d local_conv2d batch_norm tensor rows dim format int8 int4 int2"
      " float16 bfloat16 float32 layout pytorch tbe row_stride mode sum mean max none offsets"
      " starts starts_and_end lengths weights per_lookup positional padding_idx pruning minus_one"
      " on_bad_index fail skip out_type out_scale_log2 out_overflow infinity saturate inputs"
      " outputs weight_group activation_group weight_scales per_channel per_tensor weight_range"
      " symmetric with_zero_points input_scale_log2 clamp_min clamp_max inf -inf in_channels"
      " out_channels groups kernel_height kernel_width stride_height stride_width dilation_height"
      " dilation_width padding_top padding_left padding_bottom padding_right image_height"
      " image_width eps channels_first channels_last lookup ";
  return kWords.find(" " + word + " ") != std::string_view::npos;
}

void expect_version1_words(const Json& record) {
  for (const auto& item : record.items()) {
    EXPECT_TRUE(is_in_version1(item.key())) << item.key() << " needs a version; see set_layout";
    if (item.value().is_object()) expect_version1_words(item.value());
    if (!item.value().is_string()) continue;
    EXPECT_TRUE(is_in_version1(item.value().get<std::string>()))
        << item.value().dump() << " needs a version; see set_layout";
  }
}

TEST(Record, WhatVersion1LacksIsNeverWrittenAsVersion1) {
  const auto check = [](const Json& record) {
    model::Metadata metadata;
    model::set_layout(metadata, {{"entry", record}});
    if (metadata.at("quantjit.version") == "1")
      expect_version1_words(Json::parse(metadata.at("quantjit.layout")).at("entry"));
  };
  for (const EntryKind kind : enumerators<EntryKind>()) check({{model::kKindKey, spelling(kind)}});
  for_each_stored_struct([&]<class Struct>(const Struct& defaults) {
    for_each_change(defaults, [&](const std::string& /*key*/, const Struct& changed) {
      const Json record = model::to_record(changed);
      check(std::is_same_v<Struct, EmbeddingBagOptions> ? Json{{model::kLookupKey, record}}
                                                        : record);
    });
  });
}

/// Has a file with one entry of each kind, all with default options, whose layout a test can edit.
class EditedLayout : public WithFolder {
 protected:
  EditedLayout() {
    const std::vector<float> ones(4, 1);
    const Conv2dShape shape{2, 2, {1, 1}};
    ModelWriter writer;
    must(writer.add("bag",
                    must(EmbeddingBag::create(must(EmbeddingTable::quantize(ones, {2, 2}))))));
    must(writer.add("linear", must(Linear::create({2, 2}, ones))));
    must(writer.add("conv", must(Conv2d::create(shape, ones))));
    must(writer.add("local", must(LocalConv2d::create(shape, {1, 1}, ones))));
    must(writer.add("norm", must(BatchNorm::create({ones, ones}))));
    must(writer.save(path()));
    original = contents_of(path());
    std::memcpy(&header_size_, original.data(), sizeof(header_size_));
  }

  Json header() const { return Json::parse(original.substr(8, header_size_)); }
  Json layout() const {
    return Json::parse(header()["__metadata__"]["quantjit.layout"].get<std::string>());
  }

  /// Loads every entry with this layout in place of the original, and returns them saved again.
  Result<std::string> reloaded(const Json& layout) const {
    Json edited = header();
    edited["__metadata__"]["quantjit.layout"] = layout.dump();
    write(safetensors(edited.dump(), original.substr(8 + header_size_)));
    return guarded([&] {
      const ModelFile file = unwrap(ModelFile::open(path()));
      ModelWriter writer;
      must(writer.add("bag", unwrap(file.embedding_bag("bag"))));
      must(writer.add("linear", unwrap(file.linear("linear"))));
      must(writer.add("conv", unwrap(file.conv2d("conv"))));
      must(writer.add("local", unwrap(file.local_conv2d("local"))));
      must(writer.add("norm", unwrap(file.batch_norm("norm"))));
      must(writer.save(path()));
      return contents_of(path());
    });
  }

  std::string original;

 private:
  std::uint64_t header_size_ = 0;
};

TEST_F(EditedLayout, AMissingKeyTakesItsDefaultUnlessItIsRequired) {
  const std::set<std::string> required = {
      "kind",         "rows",          "dim",          "inputs",       "outputs",    "in_channels",
      "out_channels", "kernel_height", "kernel_width", "image_height", "image_width"};
  const Json leaves = layout().flatten();
  for (const auto& leaf : leaves.items()) {
    SCOPED_TRACE(leaf.key());
    const Json::json_pointer place(leaf.key());
    Json edited = layout();
    edited[place.parent_pointer()].erase(place.back());
    if (required.contains(place.back())) {
      EXPECT_TRUE(
          fails_with(reloaded(edited), "'" + place.back() + "' is missing", StatusCode::bad_file));
    } else {
      EXPECT_EQ(must(reloaded(edited)), original);
    }
  }
}

TEST_F(EditedLayout, AnUnknownKeyIsNamed) {
  // Some of these keys are known, but in another record, or for a field that files do not hold.
  for (const char* path : {"/bag/colour", "/bag/mode", "/bag/lookup/colour", "/bag/lookup/kind",
                           "/linear/isa", "/linear/lookup", "/linear/weight_type",
                           "/conv/image_width", "/local/width", "/norm/colour"}) {
    const Json::json_pointer place(path);
    Json edited = layout();
    edited[place] = 1;
    EXPECT_TRUE(fails_with(reloaded(edited), "the key '" + place.back() + "' is unknown",
                           StatusCode::bad_file))
        << path;
  }
}

TEST_F(EditedLayout, ALookupMustBeAnObject) {
  Json edited = layout();
  edited["bag"]["lookup"] = "mean";
  EXPECT_TRUE(
      fails_with(reloaded(edited), "'bag': lookup: it is not a JSON object", StatusCode::bad_file));
}

}  // namespace
}  // namespace quantjit::test
