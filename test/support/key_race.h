// Readers of a keyed table beside a writer that inserts, replaces and erases, and makes it grow.
#pragma once

#include <atomic>
#include <numeric>
#include <thread>

#include <quantjit/embedding.h>
#include <quantjit/keyed_table.h>
#include <quantjit/top_k.h>

#include "support/expect.h"
#include "support/fuzz.h"

namespace quantjit::test {

struct RaceTally {
  std::atomic<std::size_t> reads = 0;
  std::atomic<std::size_t> torn = 0;  ///< Also rows of another key, and lost ones.
  std::atomic<std::size_t> updates = 0;
};

/// All values of a row are `key * kVersions + version`, so a row tells whose it is and whether it
/// is whole. Keys that are multiples of four are never erased.
class KeyRace {
 public:
  KeyRace(std::size_t dim, std::optional<Isa> isa, RaceTally& tally)
      : dim_(dim),
        tally_(tally),
        table_(must(KeyedTable::quantize({}, {}, {0, dim, RowFormat::float32},
                                         std::vector<float>(dim, -1)))),
        bag_(must(EmbeddingBag::create(table_, {.mode = Pooling::none, .isa = isa}))),
        search_(must(TopK::create(table_, {.isa = isa}))) {
    write({0, 4, 8, 12}, 0);
  }

  /// The table starts nearly empty, and has grown many times by the end.
  void run(std::size_t updates) {
    const auto reader = [&](const std::stop_token& stop, std::uint64_t seed) {
      for (Random random(seed); !stop.stop_requested();) {
        read(random);
        if (random.one_in(8)) search();
      }
    };
    const std::jthread first(reader, tally_.reads + 1);
    const std::jthread second(reader, tally_.reads + 2);
    Random random(tally_.updates);
    for (std::size_t i = 0; i < updates; ++i, ++tally_.updates) {
      range_ += 4;
      std::vector<std::int64_t> keys = draw_keys(random, 12);
      write(keys, random.bits() % kVersions);
      keys = draw_keys(random, 12);
      std::erase_if(keys, [](std::int64_t key) { return key % 4 == 0; });
      must(table_.erase(keys));
    }
  }

 private:
  static constexpr std::int64_t kVersions = 4;

  std::vector<std::int64_t> draw_keys(Random& random, std::size_t count) const {
    std::vector<std::int64_t> keys(count);
    const std::uint64_t range = random.one_in(2) ? 16 : range_.load();
    for (std::int64_t& key : keys) key = static_cast<std::int64_t>(random.bits() % range);
    return keys;
  }

  void write(const std::vector<std::int64_t>& keys, std::uint64_t version) const {
    std::vector<float> rows;
    for (const std::int64_t key : keys)
      rows.insert(rows.end(), dim_,
                  static_cast<float>(key * kVersions) + static_cast<float>(version));
    must(table_.update(keys, rows));
  }

  static bool belongs_to(float value, std::int64_t key) {
    return value >= 0 ? static_cast<std::int64_t>(value) / kVersions == key
                      : key % 4 != 0 || key >= 16;
  }

  void read(Random& random) {
    const std::vector<std::int64_t> keys = draw_keys(random, 256);
    std::vector<float> out(keys.size() * dim_);
    must(bag_.run({keys}, out));
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const float* row = &out[i * dim_];
      if (!belongs_to(*row, keys[i]) || !std::equal(row + 1, row + dim_, row)) ++tally_.torn;
    }
    tally_.reads += keys.size();
  }

  /// The query finds the lowest keys, each with minus its row's last value as its score.
  void search() {
    std::vector<float> query(dim_);
    query.back() = -1;
    std::array<float, 16> scores{};
    std::array<std::int64_t, 16> keys{};
    must(search_.run(query, 1, keys.size(), scores, keys));
    for (std::size_t i = 0; i < keys.size() && keys[i] != -1; ++i) {
      if (!belongs_to(-scores[i], keys[i]) || (i != 0 && keys[i] <= keys[i - 1])) ++tally_.torn;
    }
    for (const std::int64_t kept : {0, 4, 8, 12}) {
      if (std::ranges::count(keys, kept) != 1) ++tally_.torn;
    }
  }

  std::size_t dim_;
  RaceTally& tally_;
  KeyedTable table_;
  EmbeddingBag bag_;
  TopK search_;
  std::atomic<std::uint64_t> range_ = 16;
};

}  // namespace quantjit::test
