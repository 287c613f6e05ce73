// Loading for a server: resident tables, options for raw and bad ids, and deltas.
#include <fcntl.h>

#include <quantjit/model_file.h>

#include "base/pages.h"
#include "model/files.h"
#include "support/expect.h"

namespace quantjit::test {
namespace {

using Serving = WithFolder;

EmbeddingTable counting_table(std::size_t rows, std::size_t dim) {
  std::vector<float> weights(rows * dim);
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i] = static_cast<float>(i % 1000);
  return must(EmbeddingTable::quantize(weights, {rows, dim, RowFormat::float32}));
}

TEST_F(Serving, AResidentTableIsReadInAndNotCopied) {
  ModelWriter writer;
  must(writer.add("t", counting_table(50'000, 64)));
  must(writer.save(path()));
  const int descriptor = open(path().c_str(), O_RDONLY);
  posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
  close(descriptor);
  const ModelFile file = must(ModelFile::open(path()));
  const EmbeddingTable table = must(file.table("t", {TableMemory::resident}));
  EXPECT_EQ(must(table.resident_bytes()), table.packed().size());
  EXPECT_LE(must(table.huge_page_bytes()), table.packed().size());
  EXPECT_EQ(table.packed().data(), must(file.table("t", {TableMemory::mapped})).packed().data());
}

TEST_F(Serving, UntouchedMemoryIsNotResident) {
  constexpr std::size_t kBytes = std::size_t{8} << 20;
  const std::shared_ptr<std::uint8_t> memory = allocate_pages(kBytes);
  const auto table = must(
      EmbeddingTable::from_packed({memory.get(), kBytes}, {kBytes / 4, 1, RowFormat::float32}));
  EXPECT_EQ(must(table.resident_bytes()), 0U);
}

TEST_F(Serving, OptionsForIdsAreSavedAndMayBeReplaced) {
  ModelWriter writer;
  must(writer.add("plain", counting_table(3, 1)));
  must(writer.add("rows", must(EmbeddingBag::create(counting_table(3, 1)))));
  must(writer.save(path()));
  EXPECT_EQ(contents_of(path()).find("ids"), std::string::npos);
  must(writer.add("raw",
                  must(EmbeddingBag::create(counting_table(3, 1), {.ids = IdMapping::modulo}))));
  must(writer.save(path()));
  EXPECT_NE(contents_of(path()).find(R"("quantjit.version":"2")"), std::string::npos);

  const ModelFile file = must(ModelFile::open(path()));
  const auto sum = [&](const char* name, const LoadOptions& options) {
    std::array<float, 1> out{};
    return must(file.embedding_bag(name, options)).run({std::array{1, 5}, std::array{0}}, out).ok()
               ? out[0]
               : -1;
  };
  EXPECT_EQ(sum("raw", {}), 3);
  EXPECT_EQ(sum("raw", {.ids = IdMapping::rows}), -1);
  for (const char* name : {"plain", "rows"}) {
    EXPECT_EQ(sum(name, {}), -1);
    EXPECT_EQ(sum(name, {.on_bad_index = OnBadIndex::skip}), 1);
    EXPECT_EQ(sum(name, {.ids = IdMapping::modulo}), 3);
  }
}

// The delta was made from two float matrices, the second with -1 and -2 in row 1.
TEST_F(Serving, ADeltaOfVersion1Applies) {
  const std::string delta = QUANTJIT_TEST_DATA "/delta1.safetensors";
  const auto live = must(LiveTable::create(counting_table(3, 2)));
  must(apply_delta(delta, {{"t", &live}}));
  std::vector<float> values(6);
  must(live.table().dequantize(values));
  EXPECT_EQ(values, (std::vector<float>{0, 1, -1, -2, 4, 5}));
  EXPECT_TRUE(fails_with(apply_delta(delta, {{"t", &live}}), "already applied"));
}

TEST_F(Serving, ADamagedDeltaChangesNothingOrIsHarmless) {
  const std::string whole = contents_of(QUANTJIT_TEST_DATA "/delta1.safetensors");
  for (std::size_t i = 0; i < whole.size(); ++i) {
    std::string damaged = whole;
    damaged[i] ^= 1;
    const auto live = must(LiveTable::create(counting_table(3, 2)));
    const bool applies = apply_delta(write(damaged), {{"t", &live}}).ok();
    std::vector<float> values(6);
    must(live.table().dequantize(values));
    EXPECT_EQ(values, (std::vector<float>{0, 1, applies ? -1.0F : 2, applies ? -2.0F : 3, 4, 5}))
        << i;
  }
}

}  // namespace
}  // namespace quantjit::test
