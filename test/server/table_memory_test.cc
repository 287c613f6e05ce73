#include <sys/prctl.h>

#include <algorithm>
#include <fstream>

#include <quantjit/embedding_table.h>

#include "base/pages.h"
#include "server/process.h"
#include "support/fuzz.h"

namespace quantjit::test {
namespace {

constexpr TableSpec kSpec{.rows = 300'001, .dim = 32};

bool system_offers_huge_pages() {
  std::string setting;
  std::getline(std::ifstream("/sys/kernel/mm/transparent_hugepage/enabled"), setting);
  return !setting.empty() && setting.find("[never]") == std::string::npos;
}

TEST(TableMemory, IsAlignedSmallAndOnHugePages) {
  const std::vector<float> weights = Random(1).gaussians(kSpec.rows * kSpec.dim);
  const auto table = must(EmbeddingTable::quantize(weights, kSpec));
  const std::size_t before = memory_figure("RssAnon");
  const auto copy = must(table.clone());
  const std::size_t size = copy.packed().size();
  if (!is_sanitized()) {
    EXPECT_LE(memory_figure("RssAnon") - before, size + size / 50 + huge_page_size());
  }
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(copy.packed().data()) % huge_page_size(), 0U);
  EXPECT_TRUE(std::ranges::equal(copy.packed(), table.packed()));
  EXPECT_EQ(must(copy.huge_page_bytes()) > 0, system_offers_huge_pages());
}

TEST(TableMemory, WorksWithoutHugePagesAndSaysSo) {
  EXPECT_TRUE(passes_in_child([] {
    ASSERT_EQ(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0), 0);
    const std::vector<float> weights(kSpec.rows * kSpec.dim, 3);
    const auto table = must(EmbeddingTable::quantize(weights, kSpec));
    EXPECT_EQ(must(table.huge_page_bytes()), 0U);
    std::vector<float> values(weights.size());
    must(table.dequantize(values));
    EXPECT_TRUE(same_bits(values, weights));
  }));
}

TEST(TableMemory, HoldsItsOwnerAsLongAsAnyCopyLives) {
  auto bytes = std::make_shared<std::vector<std::uint8_t>>(40);
  const std::weak_ptr watcher = bytes;
  std::optional table = must(EmbeddingTable::from_packed(*bytes, {.rows = 1, .dim = 32}, bytes));
  bytes.reset();
  EXPECT_FALSE(watcher.expired());
  table.reset();
  EXPECT_TRUE(watcher.expired());
}

}  // namespace
}  // namespace quantjit::test
