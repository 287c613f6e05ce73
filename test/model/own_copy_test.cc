// What is loaded is the process's own, and saving disturbs neither the old file nor the disk.
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/xattr.h>

#include <quantjit/live_table.h>
#include <quantjit/model_file.h>

#include "model/files.h"
#include "server/process.h"
#include "support/fuzz.h"

namespace quantjit::test {
namespace {

constexpr TableSpec kSpec{1 << 16, 248};
constexpr std::size_t kTableBytes = kSpec.rows * 256;

class OwnCopy : public WithFolder {
 protected:
  OwnCopy() {
    must(writer.add("t", must(EmbeddingTable::from_packed(rows, kSpec))));
    must(writer.add("x", std::array{1.0F, 2.0F}, std::array{std::size_t{2}}));
    must(writer.save(path()));
  }

  void drop_from_cache() const {
    const int file = open(path().c_str(), O_RDONLY | O_CLOEXEC);
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    close(file);
  }

  EmbeddingTable load(TableMemory memory) const {
    return must(must(ModelFile::open(path())).table("t", {memory}));
  }

  const std::vector<std::uint8_t> rows = std::vector<std::uint8_t>(kTableBytes, 1);
  ModelWriter writer;
};

TEST_F(OwnCopy, SurvivesTheOverwritingOfItsFile) {
  const ModelFile file = must(ModelFile::open(path()));
  const EmbeddingTable table = must(file.table("t"));
  const EmbeddingBag bag = must(file.embedding_bag("t"));
  const std::span<const std::uint8_t> bytes = must(file.bytes("x")).bytes;  // The file keeps them.
  write("");
  EXPECT_TRUE(std::ranges::equal(table.packed(), rows));
  EXPECT_TRUE(std::ranges::equal(bag.table().packed(), rows));
  EXPECT_EQ(bytes[3], 0x3F);
  for (const Status& later : {file.table("t").status(), file.floats("x").status(),
                              file.table("t", {TableMemory::mapped}).status()})
    EXPECT_TRUE(fails_with(later, "overwritten", StatusCode::io_error));
}

TEST_F(OwnCopy, MayBeLiveFromTheStart) {
  const EmbeddingTable table = load(TableMemory::live);
  const LiveTable live = must(LiveTable::of(table));
  const std::vector<std::uint8_t> zeros(256);
  must(live.update_packed(std::array{3}, zeros));
  EXPECT_EQ(std::ranges::count(must(table.clone()).packed(), 0), 256);
  EXPECT_TRUE(fails_with(LiveTable::of(load(TableMemory::huge_pages)), "not live"));
}

TEST_F(OwnCopy, ComesFromBytesInMemoryToo) {
  std::string contents = contents_of(path());
  const std::span bytes(reinterpret_cast<const std::uint8_t*>(contents.data()), contents.size());
  const EmbeddingTable table =
      must(must(ModelFile::from_bytes({bytes})).table("t", {TableMemory::mapped}));
  EXPECT_EQ(ModelFile::from_bytes({bytes.first(999)}).status().code(), StatusCode::bad_file);
  std::ranges::fill(contents, 0);
  EXPECT_TRUE(std::ranges::equal(table.packed(), rows));
}

TEST_F(OwnCopy, AMappedTableReadsOnlyTheRowsThatAreAskedFor) {
  drop_from_cache();
  const EmbeddingTable table = load(TableMemory::mapped);
  const std::size_t before = must(table.resident_bytes());
  if (before > kTableBytes / 2) GTEST_SKIP() << "this file system keeps the file in memory";
  std::vector<float> sum(kSpec.dim);
  must(must(EmbeddingBag::create(table))
           .run({std::array{40'000, 50'000, 60'000}, std::array{0}}, sum));
  EXPECT_LE(must(table.resident_bytes()) - before, 6 * getpagesize());
}

TEST_F(OwnCopy, AUserWhoMayNotWriteTheFileIsNotToldThatItIsResident) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can become another user";
  drop_from_cache();
  EXPECT_TRUE(passes_in_child([&] {
    ASSERT_EQ(setuid(1234), 0);
    const Result<std::size_t> resident = load(TableMemory::mapped).resident_bytes();
    EXPECT_TRUE(resident.ok() ? *resident < kTableBytes
                              : resident.status().code() == StatusCode::unsupported);
  }));
}

TEST_F(OwnCopy, AReplacedFileDoesNotGainTheFoldersAccessList) {
  struct Entry {
    std::uint16_t tag, rights;
    std::uint32_t id;
  };
  // The owner, the user 1234, the group, the mask and the others.
  const struct {
    std::uint32_t version = 2;
    std::array<Entry, 5> entries = {
        {{1, 6, ~0U}, {2, 6, 1234}, {4, 4, ~0U}, {16, 6, ~0U}, {32, 0, ~0U}}};
  } list;
  if (setxattr(path("").c_str(), "system.posix_acl_default", &list, sizeof(list), 0) != 0)
    GTEST_SKIP() << "this file system has no access lists";
  must(writer.save(path()));
  must(writer.save(path("new")));
  EXPECT_LT(getxattr(path().c_str(), "system.posix_acl_access", nullptr, 0), 0);
  EXPECT_GT(getxattr(path("new").c_str(), "system.posix_acl_access", nullptr, 0), 0);
}

TEST_F(OwnCopy, AFileThatCannotFitIsRefusedBeforeItTakesAnySpace) {
  const auto mount_small_disk = [&] {
    return unshare(CLONE_NEWNS) == 0 && mount("", "/", "", MS_REC | MS_PRIVATE, nullptr) == 0 &&
           mount("small", path("").c_str(), "tmpfs", 0, "size=1m") == 0;
  };
  if (!passes_in_child([&] {
        if (!mount_small_disk()) _exit(1);
      }))
    GTEST_SKIP() << "this process may not mount a file system";
  EXPECT_TRUE(passes_in_child([&] {
    ASSERT_TRUE(mount_small_disk());
    const Status status = writer.save(path());
    EXPECT_EQ(status.error_number(), ENOSPC);
    EXPECT_TRUE(fails_with(status, " bytes to ", StatusCode::io_error));  // Not from fallocate.
  }));
}

}  // namespace
}  // namespace quantjit::test
