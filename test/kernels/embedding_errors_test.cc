// Bad shapes, options and buffers, which are refused before any kernel runs.
#include <quantjit/embedding.h>

#include "base/options.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

using Floats = std::vector<float>;
using SmallInts = std::vector<std::int32_t>;

EmbeddingTable table() { return must(EmbeddingTable::quantize(Floats(12), {.rows = 3, .dim = 4})); }

template <class Enum>
constexpr auto kPastTheLast = static_cast<Enum>(kSpellings<Enum>.size());

TEST(EmbeddingErrors, BadTables) {
  const std::vector<std::uint8_t> bytes(35);
  const auto with = [&](const TableSpec& spec) { return EmbeddingTable::from_packed(bytes, spec); };
  EXPECT_TRUE(fails_with(with({.rows = 3, .dim = 4}), "holds 35 elements and 36 are needed"));
  EXPECT_TRUE(fails_with(with({.rows = 1, .dim = 0}), "dim is 0, outside [1, 1048576]"));
  EXPECT_TRUE(fails_with(with({.rows = 1, .dim = (1 << 20) + 1}), "dim is 1048577"));
  EXPECT_TRUE(fails_with(with({.rows = 1, .dim = 4, .row_stride = 11}), "the row stride is 11"));
  EXPECT_TRUE(fails_with(with({.rows = std::size_t{1} << 62, .dim = 8}), "too large"));
  EXPECT_TRUE(fails_with(with({.rows = 1, .dim = 4, .format = kPastTheLast<RowFormat>}),
                         "format has no value"));
}

TEST(EmbeddingErrors, BadOptions) {
  const auto with = [](const EmbeddingBagOptions& options) {
    return EmbeddingBag::create(table(), options);
  };
  EXPECT_TRUE(fails_with(with({.padding_idx = 3}), "padding_idx is 3"));
  EXPECT_TRUE(fails_with(with({.padding_idx = -4}), "padding_idx is -4"));
  EXPECT_TRUE(fails_with(with({.mode = kPastTheLast<Pooling>}), "pooling mode has no value"));
  EXPECT_TRUE(fails_with(with({.output = {.scale_log2 = 1}}), "need float16 output"));
  EXPECT_TRUE(fails_with(with({.output = {FloatType::float16, 61}}), "scale_log2 is 61"));
  EXPECT_TRUE(
      fails_with(with({.mode = Pooling::none, .weights = WeightFormat::positional}), "need bags"));
  for (const Isa isa : unavailable_isas())
    EXPECT_TRUE(fails_with(with({.isa = isa}), "this CPU lacks", StatusCode::unsupported));
}

TEST(EmbeddingErrors, BadBuffers) {
  const auto bag = must(EmbeddingBag::create(table()));
  const SmallInts indices = {0, 1, 2};
  const SmallInts offsets = {0, 1};
  Floats out(8);
  std::vector<Float16> halves(8);
  EXPECT_TRUE(
      fails_with(bag.run({indices, offsets}, std::span(out).first(7)), "the output is too short"));
  EXPECT_TRUE(fails_with(bag.run({indices, offsets}, out, {.out_stride = 5}), "9 are needed"));
  EXPECT_TRUE(fails_with(bag.run({indices, offsets}, out, {.out_stride = 3}), "stride of 3"));
  EXPECT_TRUE(
      fails_with(bag.run({indices, offsets}, out, {.out_stride = ~std::size_t{0}}), "too large"));
  EXPECT_TRUE(
      fails_with(bag.run({indices, offsets}, halves), "is float16, but the plan is for float32"));
  EXPECT_TRUE(fails_with(bag.run({indices, offsets, Floats(2)}, out), "2 weights for 3 indices"));
  EXPECT_TRUE(
      fails_with(bag.run({indices, offsets, std::span(out).last(3)}, out), "overlaps the weights"));
  EXPECT_TRUE(
      fails_with(bag.run({{nullptr, 3, IndexType::int32}, offsets}, out), "indices is null"));
}

TEST(EmbeddingErrors, InputsThatTheModeDoesNotTake) {
  const auto run = [](const EmbeddingBagOptions& options, const Lookups& lookups) {
    Floats out(4);
    return must(EmbeddingBag::create(table(), options)).run(lookups, out);
  };
  EXPECT_TRUE(fails_with(run({.mode = Pooling::max}, {SmallInts{0}, SmallInts{0}, Floats{1}}),
                         "max pooling takes none"));
  EXPECT_TRUE(
      fails_with(run({.mode = Pooling::none}, {SmallInts{0}, SmallInts{0}}), "offsets were given"));
  EXPECT_TRUE(fails_with(run({.offsets = OffsetFormat::starts_and_end}, {}),
                         "must include the last offset"));
}

TEST(EmbeddingErrors, BadCollections) {
  const auto bag = must(EmbeddingBag::create(table()));
  const auto beside = [&](const EmbeddingBagOptions& options) {
    return EmbeddingBagCollection::create(
        std::array{bag, must(EmbeddingBag::create(table(), options))});
  };
  EXPECT_TRUE(fails_with(EmbeddingBagCollection::create({}), "at least one table"));
  EXPECT_TRUE(fails_with(beside({.mode = Pooling::none}), "table 1 does not pool"));
  EXPECT_TRUE(fails_with(beside({.offsets = OffsetFormat::lengths}), "offset format"));
  EXPECT_TRUE(fails_with(beside({.output = {FloatType::float16}}), "output type"));

  const auto both = must(beside({}));
  Floats out(16);
  EXPECT_TRUE(
      fails_with(both.run({SmallInts{0}, SmallInts{0, 1, 1}}, out), "no multiple of the 2 tables"));
  EXPECT_TRUE(fails_with(both.run({SmallInts{0, 0, 0, 5000}, SmallInts{0, 1, 2, 3}}, out),
                         "table 1, bag 1: index 5000 is outside [0, 3)", StatusCode::bad_index));
  EXPECT_TRUE(fails_with(both.run({SmallInts{0, 0, 0, 0}, SmallInts{0, 1, 9, 3}}, out),
                         "table 0, bag 1: its end"));
}

}  // namespace
}  // namespace quantjit::test
