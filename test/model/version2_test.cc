// Format version 2: inline rows, int8 modes, and the padding that starts each table on a cache
// line.
#include <quantjit/model_file.h>

#include "model/files.h"
#include "support/embedding_case.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

using Version2 = WithFolder;

constexpr const char* kVersion2File = QUANTJIT_TEST_DATA "/version2.safetensors";

EmbeddingTable gaussian_table(const TableSpec& spec, Isa isa = Isa::reference) {
  return must(EmbeddingTable::quantize(Random(spec.dim).gaussians(spec.rows * spec.dim), spec,
                                       {.isa = isa}));
}

/// test/data/version2.safetensors holds these, so they must stay as they are.
ModelWriter version2_sample(Isa isa) {
  ModelWriter writer;
  const auto strided = gaussian_table({3, 32, RowFormat::int8_inline, RowLayout::pytorch, 37}, isa);
  must(writer.add("inline", gaussian_table({3, 33, RowFormat::int8_inline}, isa)));
  must(writer.add("bag", must(EmbeddingBag::create(strided, {.mode = Pooling::mean}))));
  must(writer.add("int4", gaussian_table({3, 5, RowFormat::int4}, isa)));
  must(writer.add("plain", Random(1).gaussians(3), std::array<std::size_t, 1>{3}));
  return writer;
}

std::vector<std::string> entry_names(const ModelFile& file) {
  std::vector<std::string> names;
  for (const ModelEntry& entry : file.entries()) names.push_back(entry.name);
  return names;
}

TEST_F(Version2, IsStillWrittenAsItWas) {
  // This is how a new format version gets its file in test/data.
  if (const char* copy = std::getenv("QUANTJIT_TEST_SAVE_MODEL"))
    must(version2_sample(Isa::reference).save(copy));
  for (const Isa isa : tested_isas()) {
    must(version2_sample(isa).save(path()));
    EXPECT_EQ(contents_of(path()), contents_of(kVersion2File)) << isa_name(isa);
  }
  EXPECT_NE(contents_of(path()).find(R"("quantjit.version":"2")"), std::string::npos);
}

TEST_F(Version2, LoadsForGood) {
  const ModelFile file = must(ModelFile::open(kVersion2File));
  EXPECT_EQ(entry_names(file), (std::vector<std::string>{"bag", "inline", "int4", "plain"}));
  EXPECT_EQ(file.entries()[1].format, "int8_inline");
  EXPECT_TRUE(fails_with(file.floats("__padding__.0"), "no entry"));
  const std::vector<float> weights = Random(32).gaussians(32);
  std::vector<float> mean(32);
  must(must(file.embedding_bag("bag")).run({std::array{0, 0}, std::array{0}}, mean));
  EXPECT_LT(relative_error(mean, {weights.begin(), weights.end()}), 0.02);
}

TEST_F(Version2, StartsEveryTableOnACacheLine) {
  for_each_seed(20, [&](Random& random) {
    std::map<std::string, EmbeddingTable> tables;
    ModelWriter writer;
    for (std::size_t i = 0; i < 8; ++i) {
      const std::size_t dim = random.between(i == 0 ? 32 : 1, 70);
      const RowFormat format = i == 0 ? RowFormat::int8_inline : draw_format(random, dim);
      const EmbeddingTable table = gaussian_table({random.between(1, 9), dim, format});
      const std::string name = std::to_string(i);
      tables.emplace(name, table);
      must(writer.add(name, table));
      must(writer.add(name + " vector", random.gaussians(dim), std::array{dim}));
    }
    must(writer.add("matrix", random.gaussians(15), std::array<std::size_t, 2>{3, 5}));
    must(writer.save(path()));
    const ModelFile file = must(ModelFile::open(path()));
    EXPECT_EQ(file.entries().size(), 17U);
    const auto misalignment = [&](const std::string& name) {
      return reinterpret_cast<std::uintptr_t>(must(file.table(name)).packed().data()) % 64;
    };
    EXPECT_EQ(misalignment("matrix"), 0U);
    for (const auto& [name, table] : tables) {
      EXPECT_EQ(misalignment(name), 0U) << name;
      EXPECT_TRUE(std::ranges::equal(must(file.table(name)).packed(), table.packed())) << name;
    }
  });
}

TEST_F(Version2, ReservesNamesThatVersion1DoesNot) {
  ModelWriter writer;
  must(writer.add("__padding__.0", std::array{1.0F}, {}));
  must(writer.save(path()));
  EXPECT_EQ(must(must(ModelFile::open(path())).floats("__padding__.0")), std::vector{1.0F});
  must(writer.add("table", gaussian_table({1, 32, RowFormat::int8_inline})));
  EXPECT_TRUE(fails_with(writer.save(path()), "'__padding__.0' is reserved"));
}

TEST_F(Version2, ShardsMayEachHavePadding) {
  for (const std::string shard : {"a", "b"}) {
    ModelWriter writer;
    for (const char* end : {"1", "2"})
      must(writer.add(shard + end, gaussian_table({1, 33, RowFormat::int8_inline})));
    must(writer.save(path(shard)));
  }
  const std::string index =
      write(R"({"weight_map": {"a1": "a", "b1": "b", "__padding__.0": "b"}})", "index");
  EXPECT_EQ(entry_names(must(ModelFile::open(index))),
            (std::vector<std::string>{"a1", "a2", "b1", "b2"}));
}

TEST_F(Version2, IsNeededOnlyForAnInt8ModeOtherThanTheDefault) {
  const std::vector<float> values = Random(1).gaussians(120);
  const auto outputs = [&](const Linear& layer) {
    std::vector<float> out(9);
    must(layer.run(values, 3, out));
    return out;
  };
  for (const Int8Mode mode : {Int8Mode::accurate, Int8Mode::balanced, Int8Mode::fast}) {
    const Linear layer = must(Linear::create({40, 3}, values, {}, {.int8_mode = mode}));
    ModelWriter writer;
    must(writer.add("layer", layer));
    must(writer.save(path()));
    for (const char* text : {R"("quantjit.version":"2")", "int8_mode"})
      EXPECT_EQ(contents_of(path()).find(text) == std::string::npos, mode == Int8Mode::accurate);
    const Linear loaded = must(must(ModelFile::open(path())).linear("layer"));
    EXPECT_EQ(loaded.options().int8_mode, mode);
    EXPECT_EQ(outputs(loaded), outputs(layer));
  }
}

TEST_F(Version2, MayNotClaimToBeVersion1) {
  std::string contents = contents_of(kVersion2File);
  contents[contents.find(R"(:"2")") + 2] = '1';
  EXPECT_TRUE(fails_with(ModelFile::open(write(contents)), "its layout needs version 2",
                         StatusCode::bad_file));
}

}  // namespace
}  // namespace quantjit::test
