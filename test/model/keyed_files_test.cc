// Keyed tables in model files, deltas from a trainer, and the way back to a file's rows.
#include <cmath>
#include <numeric>

#include <quantjit/model_file.h>

#include "model/files.h"
#include "support/expect.h"
#include "support/fuzz.h"

namespace quantjit::test {
namespace {

class KeyedFiles : public WithFolder {
 protected:
  using Keys = std::vector<std::int64_t>;
  static constexpr std::size_t kDim = 6;

  static KeyedTable table_with(const Keys& keys, Random& random) {
    return must(KeyedTable::quantize(keys, random.gaussians(keys.size() * kDim),
                                     {keys.size(), kDim}, random.gaussians(kDim)));
  }

  /// Returns the file's contents.
  std::string save(const NamedTables& tables, const std::string& name = "model.safetensors") const {
    ModelWriter writer;
    for (const auto& [entry, table] : tables) must(writer.add(entry, *table));
    must(writer.save(path(name)));
    return contents_of(path(name));
  }

  static Keys draw_keys(Random& random, std::uint64_t range, std::int64_t first) {
    Keys keys(random.between(0, 30));
    for (std::int64_t& key : keys) key = first + static_cast<std::int64_t>(random.bits() % range);
    return keys;
  }
};

TEST_F(KeyedFiles, EqualContentsGiveEqualBytes) {
  Random random(1);
  const KeyedTable first = table_with({9, -3, 1LL << 62, 0}, random);
  const KeyedContents contents = must(first.contents());
  const KeyedTable second =
      must(KeyedTable::create({{7, 0, 9, 5}, contents.rows, contents.default_row}));
  must(second.update_packed(contents.keys, contents.rows.packed()));
  must(second.erase(Keys{5, 7}));
  EXPECT_EQ(save({{"t", &second}}), save({{"t", &first}}));

  const ModelFile file = must(ModelFile::open(path()));
  EXPECT_EQ(file.metadata("quantjit.version"), "3");
  EXPECT_EQ(file.entries()[0].kind, EntryKind::keyed_table);
  EXPECT_EQ(file.entries()[0].shape, (std::vector<std::size_t>{4, kDim}));
  const KeyedTable loaded = must(file.keyed_table("t"));
  EXPECT_EQ(must(loaded.contents()).keys, (Keys{-3, 0, 9, 1LL << 62}));
  EXPECT_EQ(save({{"t", &loaded}}, "again"), contents_of(path()));
}

TEST_F(KeyedFiles, LoadInSeveralPieces) {
  Keys keys(200'000);
  std::iota(keys.begin(), keys.end(), -100);
  const std::vector<float> values(keys.begin(), keys.end());
  const auto table = must(KeyedTable::quantize(keys, values, {keys.size(), 1, RowFormat::float32}));
  save({{"t", &table}});
  std::vector<float> out(keys.size());
  const KeyedTable loaded = must(must(ModelFile::open(path())).keyed_table("t"));
  must(must(EmbeddingBag::create(loaded, {.mode = Pooling::none})).run({keys}, out));
  EXPECT_EQ(out, values);
}

TEST_F(KeyedFiles, RefuseKeysThatDoNotRise) {
  Random random(1);
  const KeyedTable table = table_with({0x4141414141414141, 0x4242424242424242}, random);
  std::string bytes = save({{"t", &table}});
  bytes.replace(bytes.find("BBBBBBBB"), 8, "AAAAAAAA");
  EXPECT_TRUE(fails_with(must(ModelFile::open(write(bytes))).keyed_table("t"), "do not rise",
                         StatusCode::bad_file));
}

TEST_F(KeyedFiles, AChainFromATrainerLeadsToItsRows) {
  for_each_seed(10, [&](Random& random) {
    const KeyedTable items = table_with(draw_keys(random, 50, -25), random);
    const auto users = must(
        LiveTable::create(must(EmbeddingTable::quantize(random.gaussians(40 * kDim), {40, kDim}))));
    const NamedTables trained = {{"items", &items}, {"users", &users}};
    save(trained);
    const ModelFile file = must(ModelFile::open(path()));
    const KeyedTable served_items = must(file.keyed_table("items"));
    const auto served_users = must(LiveTable::of(must(file.table("users", {TableMemory::live}))));
    const NamedTables served = {{"items", &served_items}, {"users", &served_users}};
    DeltaWriter writer = must(DeltaWriter::create(file));
    for (int step = 0; step < 30; ++step) {
      const auto& [name, table] = *std::next(trained.begin(), random.one_in(3) ? 1 : 0);
      const Keys keys = draw_keys(random, 40, name == "items" ? -25 : 0);
      const std::vector<float> rows = random.gaussians(keys.size() * kDim);
      const bool erases = name == "items" && random.one_in(2);
      must(erases ? items.erase(keys) : table->update(keys, rows));
      must(erases ? writer.erase(name, keys) : writer.update(name, keys, rows));
      if (!random.one_in(3)) continue;
      const std::string version = must(writer.write(path("delta")));
      must(apply_delta(path("delta"), served));
      ASSERT_EQ(save(served, "served"), save(trained, "trained"));
      ASSERT_EQ(must(rows_version(served)), version);
      ASSERT_EQ(must(must(ModelFile::open(path("served"))).rows_version()), version);
    }
  });
}

TEST_F(KeyedFiles, RestoringIsTheWayBackAfterAnUpdate) {
  Random random(1);
  const KeyedTable table = table_with({1, 2, 3}, random);
  const NamedTables tables = {{"t", &table}};
  const std::string saved = save(tables);
  const ModelFile file = must(ModelFile::open(path()));
  DeltaWriter writer = must(DeltaWriter::create(file));
  must(writer.update_default("t", std::vector<float>(kDim, 7)));
  must(writer.write(path("delta")));
  must(table.update(Keys{2, 8}, random.gaussians(2 * kDim)));
  must(table.erase(Keys{1}));
  EXPECT_TRUE(fails_with(apply_delta(path("delta"), tables), "Restore the table"));
  must(file.restore(tables));
  EXPECT_EQ(save(tables, "restored"), saved);
  const std::string delta = contents_of(path("delta"));
  must(apply_delta_bytes({reinterpret_cast<const std::uint8_t*>(delta.data()), delta.size()},
                         tables));
  std::vector<float> row(kDim);
  must(must(table.contents()).default_row->dequantize(row));
  EXPECT_EQ(row, std::vector<float>(kDim, 7));
  must(file.restore(tables));
  EXPECT_EQ(save(tables, "restored"), saved);

  const auto other = must(KeyedTable::quantize({}, {}, {0, kDim}));
  EXPECT_TRUE(fails_with(file.restore({{"t", &other}}), "default row"));
}

TEST_F(KeyedFiles, AWriterKeepsItsChangesAfterAnError) {
  Random random(1);
  const KeyedTable table = table_with({1}, random);
  save({{"t", &table}});
  DeltaWriter writer = must(DeltaWriter::create(must(ModelFile::open(path()))));
  must(writer.update("t", Keys{2}, random.gaussians(kDim)));
  EXPECT_TRUE(fails_with(writer.update("t", Keys{3}, std::vector<float>(kDim, NAN)), "row 0"));
  EXPECT_TRUE(fails_with(writer.erase("u", Keys{1}), "no table 'u'"));
  EXPECT_TRUE(fails_with(writer.write(path()), "would replace the model"));
  EXPECT_FALSE(writer.write(path("no/folder")).ok());
  must(writer.write(path("delta")));
  must(apply_delta(path("delta"), {{"t", &table}}));
  EXPECT_EQ(must(table.contents()).keys, (Keys{1, 2}));
}

// These two files never change. Row i of "items" is (key, -key), and its default is (0.5, 0.5).
TEST(Version3, OpensAndTakesItsDelta) {
  const ModelFile file = must(ModelFile::open(QUANTJIT_TEST_DATA "/version3.safetensors"));
  const EmbeddingBag items = must(file.embedding_bag("items"));
  const EmbeddingBag hashed = must(file.embedding_bag("hashed", {TableMemory::live}));
  const auto rows_at = [](const EmbeddingBag& bag, const std::vector<std::int64_t>& ids) {
    std::vector<float> out(2 * ids.size());
    must(bag.run({ids}, out));
    return out;
  };
  EXPECT_EQ(rows_at(items, {-5, 7, 9}), (std::vector<float>{-5, 5, 7, -7, 0.5, 0.5}));
  EXPECT_EQ(rows_at(hashed, {-1}), (std::vector<float>{4, 5}));
  const LiveTable first = must(LiveTable::of(items.table()));
  const LiveTable second = must(LiveTable::of(hashed.table()));
  must(apply_delta(QUANTJIT_TEST_DATA "/delta3.safetensors",
                   {{"items", &first}, {"hashed", &second}}));
  EXPECT_EQ(rows_at(items, {-5, 7, 9}), (std::vector<float>{1, 1, 7, -7, 9, -9}));
  EXPECT_EQ(rows_at(hashed, {-1}), (std::vector<float>{8, 9}));
}

}  // namespace
}  // namespace quantjit::test
