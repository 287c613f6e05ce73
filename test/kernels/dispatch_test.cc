// How a plan gets its code: the table of instruction sets, the choice of an int8 product, and the
// names under which kernels are cached.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>
#include <set>
#include <utility>

#include "batch_norm/deviation_generator.h"
#include "batch_norm/normalize_generator.h"
#include "embedding/kernel/lookup_spec.h"
#include "gemm/float/tile_generator.h"
#include "gemm/int8/activation_generator.h"
#include "gemm/int8/panel_generator.h"
#include "linear/widen_generator.h"
#include "rows/quantize/quantize_generator.h"
#include "support/isas.h"

namespace quantjit {
namespace {

/// A spec whose default is +0, so that -0 compares equal to the default.
struct ZeroByDefault {
  float bound = 0;
};

}  // namespace

template <>
inline constexpr auto kFields<ZeroByDefault> = fields(field("bound", &ZeroByDefault::bound));

}  // namespace quantjit

namespace quantjit::test {
namespace {

/// The name that the enum's declaration gives this value, or "" if it has no such enumerator. GCC
/// and Clang print the template argument as "quantjit::Isa::avx2", or else as "(quantjit::Isa)9".
template <Isa kValue>
std::string declared_name() {
  const std::string signature = __PRETTY_FUNCTION__;
  const std::string_view scope = "Isa::";
  const std::size_t found = signature.find(scope);
  if (found == std::string::npos) return "";
  const std::size_t begin = found + scope.size();
  return signature.substr(begin, signature.find_first_of(";]", begin) - begin);
}

template <std::size_t... kValues>
std::vector<std::string> declared_names(std::index_sequence<kValues...> /*values*/) {
  return {declared_name<static_cast<Isa>(kValues)>()...};
}

TEST(IsaTable, HasEachEnumeratorOnceUnderItsOwnName) {
  const auto names = declared_names(std::make_index_sequence<kIsaTable.size() + 1>());
  EXPECT_EQ(names.back(), "") << "this enumerator has no row";
  for (const Isa isa : enumerators<Isa>()) {
    ASSERT_EQ(std::ranges::count(kIsaTable, isa, &IsaFacts::isa), 1);
    EXPECT_EQ(facts_of(isa).name, names[static_cast<std::size_t>(isa)]);
  }
}

TEST(IsaTable, NamesRoundTrip) {
  for (const IsaFacts& row : kIsaTable) {
    EXPECT_EQ(isa_name(row.isa), row.name);
    EXPECT_EQ(must(parse_isa(row.name)), row.isa);
  }
}

// A variant runs its base's kernels, so it needs the base's features and has the same registers.
TEST(IsaTable, AVariantExtendsItsBase) {
  for (const IsaFacts& row : kIsaTable) {
    SCOPED_TRACE(row.name);
    const IsaFacts& base = facts_of(row.base);
    EXPECT_EQ(base.base, base.isa);
    EXPECT_EQ(row.features & base.features, base.features);
    EXPECT_EQ(row.lanes, base.lanes);
    EXPECT_EQ(row.vector_registers, base.vector_registers);
  }
}

TEST(IsaTable, OrdersTheAvailableOnes) {
  const std::vector<Isa> available(available_isas().begin(), available_isas().end());
  std::vector<Isa> in_table_order;
  for (const IsaFacts& row : kIsaTable) {
    if (std::ranges::count(available, row.isa) != 0) in_table_order.push_back(row.isa);
  }
  EXPECT_EQ(available, in_table_order);
  EXPECT_EQ(available.at(0), Isa::reference);
}

TEST(IsaTable, TheLastAvailableOneIsTheDefault) {
  if (std::getenv("QUANTJIT_ISA") != nullptr) GTEST_SKIP() << "QUANTJIT_ISA sets the default";
  EXPECT_EQ(must(default_isa()).isa, available_isas().back());
}

/// Choosing a product executes none of it, so the CPU need not have the instruction set.
bool is_of_this_architecture(const IsaFacts& isa) {
#ifdef __x86_64__
  return isa.has(kAvx2);
#else
  return isa.has(kNeon);
#endif
}

const jit::Int8Product& product_for(const IsaFacts& isa, ref::Grouping grouping,
                                    std::size_t outputs) {
  ref::QuantizedMatrix weights{grouping, outputs, 8};
  weights.codes.assign(outputs * grouping.inputs, 127);  // They have no headroom.
  return jit::choose_int8_product(isa, weights);
}

// All products give the same bits, so no other test would notice if a slow one were chosen.
TEST(Int8Product, IsTheFastestThatTheInstructionSetHas) {
  struct Products {
    std::string_view small_layer;
    std::string_view large_layer;
  };
  const std::map<std::string_view, Products> expected = {
      {"avx2", {"widening", "winograd"}},    //
      {"avx_vnni", {"vnni", "vnni"}},        //
      {"avx512", {"widening", "widening"}},  //
      {"avx512_vnni", {"vnni", "vnni"}},     //
      {"amx", {"vnni", "vnni"}},             // For small batches.
      {"neon", {"smlal", "smlal"}},          //
      {"neon_dot", {"sdot", "sdot"}},        //
      {"neon_i8mm", {"usmmla", "usmmla"}}};
  for (const IsaFacts& isa : kIsaTable) {
    if (isa.isa == Isa::reference) continue;
    SCOPED_TRACE(isa.name);
    ASSERT_TRUE(expected.contains(isa.name)) << "add this instruction set to the table above";
    if (!is_of_this_architecture(isa)) continue;
    const auto [small_layer, large_layer] = expected.at(isa.name);
    EXPECT_EQ(product_for(isa, {.inputs = 128}, 48).name(), large_layer);
    EXPECT_EQ(product_for(isa, {.inputs = 127}, 48).name(), small_layer);
    EXPECT_EQ(product_for(isa, {.inputs = 128}, 47).name(), small_layer);
    EXPECT_EQ(product_for(isa, {.inputs = 1024, .weight_group = 64}, 1024).name(), small_layer);
  }
}

std::set<const jit::Int8Product*> all_products() {
  std::set<const jit::Int8Product*> products;
  for (const IsaFacts& isa : kIsaTable) {
    if (!is_of_this_architecture(isa)) continue;
    for (const std::size_t size : {1U, 1024U}) products.insert(&product_for(isa, {size}, size));
  }
  return products;
}

/// Distinct values for a field of this type. They may include its default.
template <class T>
auto sample_values() {
  if constexpr (kIsOptional<T>) {
    return sample_values<typename T::value_type>();
  } else if constexpr (std::is_enum_v<T>) {
    return enumerators<T>();
  } else if constexpr (std::is_pointer_v<T>) {
    return all_products();
  } else if constexpr (std::is_same_v<T, bool>) {
    return std::array{false, true};
  } else if constexpr (std::is_same_v<T, float>) {
    return std::array{0.0F, -0.0F, 1.0F, std::nextafter(1.0F, 2.0F), 1e-45F, INFINITY, -INFINITY};
  } else {
    return std::array<T, 4>{0, 1, 11, static_cast<T>(-1)};
  }
}

/// Changes one field at a time, and expects a name that no other change has given. That also
/// catches a description that lists one member twice in place of another.
template <class Spec>
void expect_every_field_in_the_name() {
  Spec spec{};
  std::set<std::string> names = {jit::kernel_name("kernel", spec)};
  for_each_field(spec, [&]<class T>(const FieldName& field, T& value, const T& default_value,
                                    const auto& /*limit*/) {
    for (const auto sample : sample_values<T>()) {
      value = sample;
      if (value == default_value) continue;
      const std::string name = jit::kernel_name("kernel", spec);
      EXPECT_TRUE(names.insert(name).second) << "changing " << field.text() << " repeats " << name;
    }
    value = default_value;
  });
}

TEST(KernelName, ChangesWithEveryField) {
  expect_every_field_in_the_name<LookupSpec>();
  expect_every_field_in_the_name<jit::QuantizeSpec>();
  expect_every_field_in_the_name<jit::ActivationSpec>();
  expect_every_field_in_the_name<jit::Int8KernelSpec>();
  expect_every_field_in_the_name<jit::WidenSpec>();
  expect_every_field_in_the_name<jit::FloatKernelSpec>();
  expect_every_field_in_the_name<jit::DeviationSpec>();
  expect_every_field_in_the_name<jit::NormalizeSpec>();
}

TEST(KernelName, TellsTheTwoZerosApart) {
  EXPECT_EQ(jit::kernel_name("int8", jit::Int8KernelSpec{.activation = {-0.0F, 0.0F}}),
            "int8-clamp_min=-0-clamp_max=0");
  EXPECT_EQ(jit::kernel_name("kernel", ZeroByDefault{0.0F}), "kernel");
  EXPECT_EQ(jit::kernel_name("kernel", ZeroByDefault{-0.0F}), "kernel-bound=-0");
}

}  // namespace
}  // namespace quantjit::test
