// Looks rows up under a continuous writer, and fails if one is not wholly of one version. Thread
// sanitizers do not see generated code, so this is the check of it. The argument is the number of
// reads.
#include <atomic>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <thread>

#include <quantjit/embedding.h>
#include <quantjit/live_table.h>

#include "support/key_race.h"

namespace quantjit::test {
namespace {

// Few rows make the writer and the readers meet often.
constexpr std::size_t kRows = 16;
constexpr std::size_t kVersions = 4;
constexpr std::size_t kBatch = 256;
constexpr std::size_t kLeastUpdates = 50;

class Race {
 public:
  Race(RowFormat format, std::size_t dim)
      : dim_(dim),
        weights_(Random(dim).gaussians(kVersions * dim)),
        values_(weights_.size()),
        live_(must(LiveTable::create(must(
            EmbeddingTable::quantize(std::vector<float>(kRows * dim), {kRows, dim, format}))))),
        bag_(must(EmbeddingBag::create(live_))) {
    must(must(EmbeddingTable::quantize(weights_, {kVersions, dim, format})).dequantize(values_));
    for (std::size_t row = 0; row < kRows; row += kVersions)
      write({row, row + 1, row + 2, row + 3});
  }

  void run(std::size_t reads, RaceTally& total) {
    const auto goes_on = [&] { return tally_.reads < reads || tally_.updates < kLeastUpdates; };
    const auto reader = [&](std::uint64_t seed) {
      for (Random random(seed); goes_on();) read(random);
    };
    {
      const std::jthread first(reader, 1);
      const std::jthread second(reader, 2);
      for (Random random(3); goes_on(); ++tally_.updates)
        write({random.bits(), random.bits(), random.bits(), random.bits()});
    }
    total.reads += tally_.reads;
    total.torn += tally_.torn;
    total.updates += tally_.updates;
  }

 private:
  void write(const std::array<std::uint64_t, kVersions>& ids) {
    must(live_.update({ids.data(), ids.size(), IndexType::int64}, weights_,
                      {.id_mapping = IdMapping::modulo}));
  }

  // Bags of one make a wide row's passes lie far apart in time.
  void read(Random& random) {
    std::array<std::int32_t, kBatch> ids{};
    std::array<std::int32_t, kBatch> offsets{};
    for (std::int32_t& id : ids) id = static_cast<std::int32_t>(random.bits() % kRows);
    std::iota(offsets.begin(), offsets.end(), 0);
    std::vector<float> out(kBatch * dim_);
    must(bag_.run({ids, offsets}, out));
    for (std::size_t i = 0; i < kBatch; ++i) {
      if (!is_a_version(std::span(out).subspan(i * dim_, dim_))) ++tally_.torn;
    }
    tally_.reads += kBatch;
  }

  bool is_a_version(std::span<const float> row) const {
    for (std::size_t version = 0; version < kVersions; ++version) {
      if (std::memcmp(row.data(), &values_[version * dim_], row.size_bytes()) == 0) return true;
    }
    return false;
  }

  std::size_t dim_;
  std::vector<float> weights_;
  std::vector<float> values_;
  LiveTable live_;
  EmbeddingBag bag_;
  RaceTally tally_;
};

}  // namespace
}  // namespace quantjit::test

int main(int argc, char** argv) {
  using namespace quantjit;
  const std::size_t reads = argc == 2 ? std::strtoull(argv[1], nullptr, 10) : 0;
  if (reads == 0) return 2;
  test::RaceTally total;
  const std::size_t tenth = reads / enumerators<RowFormat>().size() / 10 + 1;
  for (const RowFormat format : enumerators<RowFormat>()) {
    test::Race(format, 64).run(9 * tenth, total);
    test::Race(format, 600).run(tenth, total);
  }
  test::RaceTally keyed;
  for (std::size_t round = 0; keyed.reads < reads; ++round)
    test::KeyRace(round % 8 == 0 ? 600 : 16, std::nullopt, keyed).run(60);
  for (const auto& [kind, tally] : {std::pair("live", &total), std::pair("keyed", &keyed)}) {
    std::printf("%s: %zu wrong or torn rows in %zu reads, under %zu updates\n", kind,
                tally->torn.load(), tally->reads.load(), tally->updates.load());
  }
  return total.torn + keyed.torn == 0 ? 0 : 1;
}
