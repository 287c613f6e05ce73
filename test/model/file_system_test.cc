// Links, owners, folders and the errors of the system; and tensors of any type.
#include <sys/stat.h>

#include <cstring>

#include <quantjit/model_file.h>

#include "model/files.h"
#include "server/process.h"
#include "support/fuzz.h"

namespace quantjit::test {
namespace {

namespace fs = std::filesystem;
using FileSystem = WithFolder;

Status save_number(float number, const std::string& path) {
  ModelWriter writer;
  must(writer.add("x", std::array{number}, {}));
  return writer.save(path);
}

float number_in(const std::string& path) {
  return must(must(ModelFile::open(path)).floats("x"))[0];
}

TEST_F(FileSystem, AFolderPrefersItsSingleFileToAnOlderIndex) {
  must(save_number(1, path("shard")));
  write(R"({"weight_map": {"x": "shard"}})", "model.safetensors.index.json");
  EXPECT_EQ(number_in(path("")), 1);
  must(save_number(2, path()));
  EXPECT_EQ(number_in(path("")), 2);
}

TEST_F(FileSystem, ALinksTargetIsReplaced) {
  fs::create_directory(path("versions"));
  fs::create_symlink("versions/1", path("middle"));
  fs::create_symlink("middle", path());
  for (const float number : {1.0F, 2.0F}) {  // The first time, the target does not exist.
    must(save_number(number, path()));
    EXPECT_TRUE(fs::is_symlink(path()));
    EXPECT_EQ(number_in(path("versions/1")), number);
  }
  mkfifo(path("pipe").c_str(), 0600);
  fs::create_symlink("pipe", path("to pipe"));
  EXPECT_TRUE(
      fails_with(save_number(1, path("to pipe")), "not a regular file", StatusCode::io_error));
  fs::create_symlink("loop", path("loop"));
  EXPECT_EQ(save_number(1, path("loop")).error_number(), ELOOP);
}

TEST_F(FileSystem, AReplacedFileKeepsItsOwner) {
  must(save_number(1, path()));
  if (chown(path().c_str(), 1234, 5678) != 0) GTEST_SKIP() << "only root may give a file away";
  chmod(path().c_str(), 0640);
  must(save_number(2, path()));
  struct stat status {};
  stat(path().c_str(), &status);
  EXPECT_EQ(std::tuple(status.st_uid, status.st_gid, status.st_mode & 0777),
            std::tuple(1234U, 5678U, 0640U));
}

TEST_F(FileSystem, AnUnreadableFolderIsNotCalledEmpty) {
  must(save_number(1, path()));
  chmod(path("").c_str(), 0600);
  EXPECT_TRUE(passes_in_child([&] {
    if (geteuid() == 0 && seteuid(1234) != 0) return;
    EXPECT_EQ(ModelFile::open(path("")).status().error_number(), EACCES);
  }));
  chmod(path("").c_str(), 0700);
}

TEST_F(FileSystem, TensorsOfAnyTypeComeBack) {
  const std::array doubles = {0.1, 1e300};
  const std::span bytes(reinterpret_cast<const std::uint8_t*>(doubles.data()), sizeof(doubles));
  ModelWriter writer;
  must(writer.add("small", "F64", {bytes.first(8)}, {}));
  must(writer.add("large", "F64", {bytes}, std::array<std::size_t, 1>{2}));
  must(writer.add("byte", "I8", {bytes.first(1)}, {}));
  EXPECT_TRUE(fails_with(writer.add("x", "F128", {bytes}, {}), "no type 'F128'"));
  EXPECT_TRUE(fails_with(writer.add("x", "F64", {bytes}, {}), "holds 16"));
  must(writer.save(path()));
  const ModelFile file = must(ModelFile::open(path()));
  EXPECT_EQ(must(file.floats("small")), std::vector{0.1F});
  EXPECT_EQ(must(file.integers("byte")), std::vector<std::int64_t>{-0x66});
  EXPECT_TRUE(std::ranges::equal(must(file.bytes("large")).bytes, bytes));
  EXPECT_TRUE(fails_with(file.floats("large"), "1e+300, beyond float32"));
}

TEST_F(FileSystem, ALoadedRowMapLivesAsLongAsAnyPlanWithItsOptions) {
  const auto table = must(EmbeddingTable::quantize(std::array{1.0F, 2.0F}, {2, 1}));
  const std::vector<std::int32_t> map(100'000,
                                      1);  // So large a block is unmapped when it is freed.
  ModelWriter writer;
  must(writer.add("bag", must(EmbeddingBag::create(table, {.row_map = map}))));
  must(writer.save(path()));
  const EmbeddingBag copy = [&] {
    const EmbeddingBag bag = must(must(ModelFile::open(path())).embedding_bag("bag"));
    return must(EmbeddingBag::create(must(bag.table().clone()), bag.options()));
  }();
  std::array<float, 1> out{};
  must(copy.run({std::array{0}, std::array{0}}, out));
  EXPECT_EQ(out[0], 2);
}

}  // namespace
}  // namespace quantjit::test
