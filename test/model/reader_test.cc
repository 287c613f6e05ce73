// Files that others wrote, well or badly.
#include <sys/stat.h>

#include <algorithm>

#include <quantjit/model_file.h>

#include "model/files.h"
#include "server/process.h"

namespace quantjit::test {
namespace {

using Floats = std::vector<float>;

std::string one_tensor(const std::string& fields, const std::string& name = "t") {
  return "{\"" + name + "\":{" + fields + "}}";
}

const char* const kOneHalf = R"("dtype":"F16","shape":[1,1],"data_offsets":[0,2])";
const std::string kTwo("\0\x40", 2);

class Reader : public WithFolder {
 protected:
  testing::AssertionResult refuses(const std::string& contents, std::string_view words) const {
    return fails_with(ModelFile::open(write(contents)), words, StatusCode::bad_file);
  }
};

TEST_F(Reader, TakesAnyOrderPaddingAlignmentAndTypes) {
  const std::string header =
      R"( {"w":{"data_offsets":[3,11],"shape":[2,1],"dtype":"F32"},"__metadata__":null,
      "none":{"dtype":"I64","shape":[0,7],"data_offsets":[3,3]},"b":{"dtype":"BF16","shape":[],"data_offsets":[1,3]},
      "later":{"dtype":"Q3_K","shape":[5],"data_offsets":[11,13]},"f8":{"dtype":"F8_E4M3","shape":[1],"data_offsets":[0,1]}}  )";
  const std::string data = "x" + kTwo + std::string("\0\0\x80\x3f\0\0\x40\x40", 8) + "yz";
  for (const std::string& padding : {std::string(), std::string(" "), std::string(3, '\0')}) {
    const ModelFile file = must(ModelFile::open(write(safetensors(header + padding, data))));
    EXPECT_EQ(file.entries().size(), 5U);
    EXPECT_EQ(must(file.floats("b")), Floats{2});
    Floats out(1);
    must(must(file.embedding_bag("w")).run({std::array{0, 1}, std::array{0}}, out));
    EXPECT_EQ(out, Floats{4});
    EXPECT_TRUE(fails_with(file.floats("f8"), "'F8_E4M3', not F32"));
    EXPECT_TRUE(fails_with(file.table("b"), "has 0 dimensions"));
  }
}

TEST_F(Reader, TakesAHeaderWhoseLengthLooksLikeOtherFiles) {
  for (const std::size_t size : {std::size_t{'{'}, std::size_t{0x280}, std::size_t{0x7b20}}) {
    std::string header = one_tensor(kOneHalf);
    header.resize(size, ' ');
    EXPECT_EQ(must(must(ModelFile::open(write(safetensors(header, kTwo)))).floats("t")), Floats{2});
  }
}

TEST_F(Reader, FollowsAnIndexToItsShards) {
  write(safetensors(one_tensor(kOneHalf, "a"), kTwo), "1.safetensors");
  write(safetensors(one_tensor(kOneHalf, "b"), kTwo), "2.safetensors");
  const std::string index = write(
      "\xef\xbb\xbf{\r\n"
      R"("metadata":{},"weight_map":{"a":"1.safetensors","b":"./2.safetensors"}})",
      "model.safetensors.index.json");
  for (const std::string& start : {index, path("")})
    EXPECT_EQ(must(must(ModelFile::open(start)).floats("b")), Floats{2});
  EXPECT_TRUE(refuses(R"({"weight_map":{"c":"1.safetensors"}})", "lacks tensor 'c'"));
  EXPECT_TRUE(refuses(R"({"weight_map":{"a":"x/../../1.safetensors"}})",
                      "not a file in the index's folder"));
  EXPECT_TRUE(refuses(R"({"architectures":[]})", "'weight_map' is missing"));
  EXPECT_TRUE(fails_with(ModelFile::open(write(R"({"weight_map":{"a":"gone\u009b"}})")),
                         R"(gone\xc2\x9b: No such file)", StatusCode::io_error));
}

TEST_F(Reader, SaysWhatAFileIsInstead) {
  EXPECT_TRUE(refuses("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
                      "Git LFS pointer"));
  EXPECT_TRUE(refuses("PK\3\4 and the rest of an archive", "pickled PyTorch file"));
  EXPECT_TRUE(refuses("\x80\x02\x8a\x0al\xfc\x9c and so on", "pickled PyTorch file"));
  EXPECT_TRUE(refuses("<!DOCTYPE html><html>", "not a safetensors file"));
  EXPECT_TRUE(refuses("", "only 0 bytes"));
  mkfifo(path("pipe").c_str(), 0600);
  EXPECT_TRUE(
      fails_with(ModelFile::open(path("pipe")), "not a regular file", StatusCode::io_error));
}

TEST_F(Reader, RefusesEveryTruncation) {
  const std::string whole = safetensors(one_tensor(kOneHalf), kTwo);
  for (std::size_t size = 0; size < whole.size(); ++size)
    EXPECT_TRUE(refuses(whole.substr(0, size), "truncated")) << size;
}

TEST_F(Reader, RefusesInconsistentHeaders) {
  const auto with = [](const std::string& fields) { return safetensors(one_tensor(fields), kTwo); };
  EXPECT_TRUE(refuses(with(R"("dtype":"F32","shape":[1],"data_offsets":[0,2])"),
                      "tensor 't': it has 2 bytes for 1 elements"));
  EXPECT_TRUE(refuses(with(R"("dtype":"U8","shape":[-2],"data_offsets":[0,2])"),
                      "shape is not a whole number"));
  EXPECT_TRUE(refuses(with(R"("dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0])"),
                      "too large"));
  EXPECT_TRUE(refuses(with(R"("dtype":"U8","shape":[1],"data_offsets":[1,2])"), "gap"));
  EXPECT_TRUE(refuses(with(R"("dtype":"Q3","shape":[1],"data_offsets":[2,0])"), "not a range"));
  EXPECT_TRUE(
      refuses(with(R"("dtype":"U8","shape":[1],"data_offsets":[0,1])"), "belong to no tensor"));
  EXPECT_TRUE(refuses(with(kOneHalf + std::string(R"(},"u":{)") + kOneHalf), "overlap"));
  EXPECT_TRUE(
      refuses(safetensors(one_tensor("", "\\u001b[2J")), R"('\x1b[2J': 'dtype' is missing)"));
  EXPECT_TRUE(refuses(safetensors("{\"a\":" + std::string(100'000, '[')), "nested too deeply"));
  EXPECT_TRUE(refuses(safetensors("{" + std::string(std::size_t{16} << 20, ' ') + "}"),
                      "past the limit of 16777216"));
  EXPECT_TRUE(
      refuses(safetensors(R"({"__metadata__":{"quantjit.version":"4"}})"), "format version 4"));
}

TEST_F(Reader, UsesALargeTableInPlace) {
  constexpr std::size_t kBytes = std::size_t{1} << 32;
  const std::string header = safetensors(
      one_tensor(R"("dtype":"F32","shape":[16777216,64],"data_offsets":[0,4294967296])"));
  std::filesystem::resize_file(write(header), header.size() + kBytes);
  const std::size_t before = memory_figure("VmRSS");
  const EmbeddingBag bag =
      must(must(ModelFile::open(path())).embedding_bag("t", {TableMemory::mapped}));
  Floats out(64, 1);
  must(bag.run({std::array{16'777'215}, std::array{0}}, out));
  EXPECT_EQ(out, Floats(64));
  EXPECT_LT(memory_figure("VmRSS"), before + (std::size_t{16} << 20));
  EXPECT_TRUE(std::ranges::any_of(mappings(), [&](const std::string& line) {
    return line.ends_with(path()) && line.find(" r--s ") != std::string::npos;
  }));
}

}  // namespace
}  // namespace quantjit::test
