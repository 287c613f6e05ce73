// The C API offers every described option and enumerator. These tests work from the descriptions
// and from the text of c_api.h, so they cover a new one without being edited.
#include "c_api/options.h"

#include <gtest/gtest.h>

#include <cctype>
#include <cstring>
#include <fstream>
#include <map>
#include <numeric>
#include <set>
#include <sstream>

namespace quantjit::test {
namespace {

using c_api::to_cpp;

/// Calls `visit` with each C++ struct, as converted from the C struct that `make` returns.
template <class Make, class Visit>
void for_each_conversion(const Make& make, Executor* executor, const Visit& visit) {
  visit(to_cpp(make(qj_table_spec{})));
  visit(c_api::quantize_options(make(qj_quantize_options{}), executor));
  visit(c_api::dequantize_options(make(qj_quantize_options{}), executor));
  visit(c_api::update_options(make(qj_update_options{}), executor));
  visit(to_cpp(make(qj_embedding_bag_options{})));
  visit(to_cpp(make(qj_top_k_options{})));
  visit(c_api::shape_of(make(qj_linear_options{})));
  visit(to_cpp(make(qj_linear_options{})));
  visit(c_api::shape_of(make(qj_dot_interaction_options{})));
  visit(to_cpp(make(qj_dot_interaction_options{})));
  visit(c_api::shape_of(make(qj_conv2d_options{})));
  visit(to_cpp(make(qj_conv2d_options{})));
  visit(to_cpp(make(qj_batch_norm_options{})));
  visit(to_cpp(make(qj_load_options{})));
}

const auto kZeroed = [](auto given) { return given; };

/// Gives each four bytes of the struct a number of their own. The few members that a conversion
/// checks or dereferences get valid values instead.
const auto kNumbered = [](auto given) {
  std::array<std::int32_t, sizeof(given) / sizeof(std::int32_t)> words{};
  std::iota(words.begin(), words.end(), 100);
  std::memcpy(&given, words.data(), sizeof(given));
  static constexpr std::int64_t kIndex = 99;
  if constexpr (requires { given.isa; }) given.isa = QJ_ISA_AVX2;
  if constexpr (requires { given.activation; }) given.activation.kind = QJ_ACTIVATION_CLAMP;
  if constexpr (requires { given.padding_idx; }) given.padding_idx = &kIndex;
  static constexpr std::int32_t kChoice = 1;
  if constexpr (requires { *given.ids; }) given.ids = given.on_bad_index = &kChoice;
  return given;
};

template <class T>
bool is_same_value(const T& a, const T& b) {
  if constexpr (std::equality_comparable<T>) {
    return a == b;
  } else {
    return a.data() == b.data() && a.size() == b.size();
  }
}

TEST(COptions, EveryFieldIsSetFromAMemberOfItsOwn) {
  for_each_conversion(kNumbered, &default_pool(), [](const auto& options) {
    std::set<double> seen;
    for_each_field(options, [&]<class T>(const FieldName& field, const T& value,
                                         const T& default_value, const auto& /*limit*/) {
      if (field.is_called("row_map_owner")) return;  // C has no shared ownership.
      EXPECT_FALSE(is_same_value(value, default_value)) << "C cannot set " << field.text();
      if constexpr (PlainValue<T> && !kIsOptional<T>) {
        EXPECT_TRUE(seen.insert(static_cast<double>(value)).second)
            << field.text() << " is set from another field's member";
      }
    });
  });
}

TEST(COptions, ZeroIsTheDefault) {
  for_each_conversion(kZeroed, nullptr, [](const auto& options) {
    for_each_field(options, [](const FieldName& field, const auto& value, const auto& default_value,
                               const auto& /*limit*/) {
      if (field.is_required) return;
      EXPECT_TRUE(is_same_value(value, default_value)) << field.text();
    });
  });
}

/// One `enum { ... }` of the C header: the names by value.
using Constants = std::map<std::size_t, std::string>;

std::string c_header_without_comments() {
  std::ostringstream contents;
  contents << std::ifstream(QUANTJIT_C_HEADER).rdbuf();
  std::string text = contents.str();
  for (std::size_t start = 0; (start = text.find("/*")) != std::string::npos;)
    text.erase(start, text.find("*/", start) + 2 - start);
  return text;
}

/// Parses text such as "A, B = 4, C".
Constants parse_constants(const std::string& list) {
  Constants constants;
  std::istringstream items(list);
  std::size_t value = 0;
  for (std::string item; std::getline(items, item, ','); ++value) {
    std::istringstream words(item);
    std::string name;
    std::string equals;
    if (words >> name >> equals) words >> value;
    if (!name.empty()) constants[value] = name;
  }
  return constants;
}

std::vector<Constants> c_enums() {
  constexpr std::string_view kOpening = "enum {";
  const std::string text = c_header_without_comments();
  std::vector<Constants> enums;
  for (std::size_t start = 0; (start = text.find(kOpening, start)) != std::string::npos;) {
    start += kOpening.size();
    enums.push_back(parse_constants(text.substr(start, text.find('}', start) - start)));
  }
  return enums;
}

/// Whether the constants are the spellings in capitals after a common prefix, numbered from zero.
bool spells(const Constants& constants, const std::vector<std::string_view>& spellings) {
  const std::string& first = constants.begin()->second;
  const std::string prefix = first.substr(0, first.size() - spellings[0].size());
  Constants expected;
  for (std::size_t value = 0; value < spellings.size(); ++value) {
    expected[value] = prefix;
    for (const char c : spellings[value]) expected[value] += static_cast<char>(std::toupper(c));
  }
  return constants == expected;
}

/// Does nothing unless `T` is an enum or an optional one. C has a pointer for an optional one,
/// except that zero means the default instruction set, and the default memory.
template <class T>
void expect_constants(const std::vector<Constants>& enums,
                      std::vector<std::string_view> spellings = {}) {
  if constexpr (std::is_same_v<T, std::optional<Isa>>) {
    expect_constants<Isa>(enums, {"default"});
  } else if constexpr (kIsOptional<T>) {
    expect_constants<typename T::value_type>(enums);
  } else if constexpr (std::is_enum_v<T>) {
    if (std::is_same_v<T, TableMemory>) spellings = {"default"};
    spellings.insert(spellings.end(), kSpellings<T>.begin(), kSpellings<T>.end());
    EXPECT_TRUE(
        std::ranges::any_of(enums, [&](const Constants& list) { return spells(list, spellings); }))
        << "c_api.h has no list of constants for exactly these: " << comma_list(spellings);
  }
}

TEST(COptions, EveryEnumeratorHasAConstantWithItsValue) {
  const std::vector<Constants> enums = c_enums();
  expect_constants<IndexType>(enums);
  expect_constants<EntryKind>(enums);
  expect_constants<MaskFormat>(enums);
  for_each_conversion(kZeroed, nullptr, [&](const auto& options) {
    for_each_field(options, [&]<class T>(const FieldName& /*field*/, const T& /*value*/,
                                         const auto&...) { expect_constants<T>(enums); });
  });
}

}  // namespace
}  // namespace quantjit::test
