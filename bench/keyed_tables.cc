// Keyed tables with 8M keys: lookups against a hash map in front of FBGEMM and against our own
// lookups by row number, inserts, memory, and readers beside a writer.
#include <atomic>
#include <numeric>
#include <thread>

#include <quantjit/keyed_table.h>

#include "base/error.h"
#include "rows/row_digest.h"
#include "support/beside_writer.h"
#include "support/data.h"
#include "support/fbgemm_lookup.h"
#include "support/lookup_case.h"

#ifdef QUANTJIT_WITH_PEERS
#include <absl/container/flat_hash_map.h>
#endif

namespace quantjit::bench {
namespace {

constexpr std::size_t kKeys = 8'000'000;

struct KeyPattern {
  const char* name;
  std::uint64_t (*key_of)(std::uint64_t row);
};
constexpr std::array<KeyPattern, 3> kKeyPatterns = {
    {{"random", [](std::uint64_t row) { return mix_digest(1, row); }},
     {"sequential", [](std::uint64_t row) { return row; }},
     {"high bits", [](std::uint64_t row) { return row << 40; }}}};

std::vector<std::int64_t> keys_from(const KeyPattern& pattern, std::size_t first,
                                    std::size_t count) {
  std::vector<std::int64_t> keys(count);
  for (std::size_t i = 0; i < count; ++i)
    keys[i] = static_cast<std::int64_t>(pattern.key_of(first + i));
  return keys;
}

#ifdef QUANTJIT_WITH_PEERS
/// Gives the peer's map huge pages too.
template <class T>
struct HugePageAllocator {
  using value_type = T;  // NOLINT(readability-identifier-naming): the standard's name

  HugePageAllocator() = default;
  template <class Other>
  HugePageAllocator(const HugePageAllocator<Other>& /*other*/) {}
  bool operator==(const HugePageAllocator&) const = default;

  T* allocate(std::size_t count) {
    const std::shared_ptr<std::uint8_t> pages = allocate_pages(count * sizeof(T));
    return reinterpret_cast<T*>((owners()[pages.get()] = pages).get());
  }
  void deallocate(T* address, std::size_t /*count*/) { owners().erase(address); }

  static auto& owners() {
    static auto* const all = new std::map<const void*, std::shared_ptr<std::uint8_t>>;
    return *all;
  }
};
using RowMap =
    absl::flat_hash_map<std::int64_t, std::int32_t, absl::Hash<std::int64_t>, std::equal_to<>,
                        HugePageAllocator<std::pair<const std::int64_t, std::int32_t>>>;
#endif

/// The same rows by number and by key.
struct Tables {
  Tables(std::size_t table_dim, const KeyPattern& key_pattern)
      : dim(table_dim),
        pattern(key_pattern),
        fixed(shared_table({.rows = kKeys, .dim = dim},
                           has_huge_pages() ? Pages::huge : Pages::small)),
        keyed(must(KeyedTable::create({keys_from(pattern, 0, kKeys), fixed}))) {
#ifdef QUANTJIT_WITH_PEERS
    map.reserve(kKeys);
    for (std::size_t row = 0; row < kKeys; ++row)
      map[static_cast<std::int64_t>(pattern.key_of(row))] = static_cast<std::int32_t>(row);
#endif
  }

  /// Only the last one is kept.
  static const Tables& shared(std::size_t dim, const KeyPattern& pattern) {
    static std::optional<Tables> last;
    if (!last || last->dim != dim || last->pattern.name != pattern.name) last.emplace(dim, pattern);
    return *last;
  }

  std::size_t dim;
  KeyPattern pattern;
  EmbeddingTable fixed;
  KeyedTable keyed;
#ifdef QUANTJIT_WITH_PEERS
  RowMap map;
#endif
};

class KeyRequests {
 public:
  KeyRequests(const Tables& tables, const Pattern& pattern)
      : tables_(tables),
        count_(pattern.bags * pattern.lookups),
        rows_(std::max<std::size_t>(1, 5120 / count_) * count_),
        keys_(rows_.size()),
        found_(count_),
        offsets_(pattern.bags + 1),
        out(pattern.bags * tables.dim) {
    for (std::size_t i = 0; i < offsets_.size(); ++i)
      offsets_[i] = static_cast<std::int32_t>(i * pattern.lookups);
    draw();
  }

  std::size_t size() const { return keys_.size(); }

  void draw() {
    for (std::size_t i = 0; i < size(); ++i) {
      const std::size_t row = random_below(kKeys);
      rows_[i] = static_cast<std::int32_t>(row);
      keys_[i] = static_cast<std::int64_t>(tables_.pattern.key_of(row));
    }
  }

  std::function<void()> ours(const EmbeddingTable& table) {
    const auto bag = must(EmbeddingBag::create(table, {.offsets = OffsetFormat::starts_and_end}));
    return [this, bag, is_keyed = table.is_keyed()] {
      for (std::size_t first = 0; first < size(); first += count_) {
        const IndexSpan keys = std::span(keys_).subspan(first, count_);
        const IndexSpan rows = std::span(rows_).subspan(first, count_);
        must(bag.run({is_keyed ? keys : rows, offsets_}, out.values));
      }
    };
  }

  /// Empty in a build without peers.
  std::function<void()> map_and_fbgemm([[maybe_unused]] std::size_t keys_ahead,
                                       [[maybe_unused]] int rows_ahead) {
#ifdef QUANTJIT_WITH_PEERS
    const auto kernel = fbgemm_kernel<std::int32_t, float>(tables_.fixed.spec(), false, rows_ahead);
    return [=, this] {
      for (const std::int64_t* keys = keys_.data(); keys != keys_.data() + size(); keys += count_) {
        for (std::size_t i = 0; i < std::min(keys_ahead, count_); ++i)
          tables_.map.prefetch(keys[i]);
        for (std::size_t i = 0; i < count_; ++i) {
          if (i + keys_ahead < count_) tables_.map.prefetch(keys[i + keys_ahead]);
          found_[i] = tables_.map.find(keys[i])->second;
        }
        kernel(std::ssize(offsets_) - 1, std::ssize(found_), kKeys, tables_.fixed.packed().data(),
               found_.data(), offsets_.data(), nullptr, out.values.data());
      }
    };
#else
    return {};
#endif
  }

 private:
  const Tables& tables_;
  std::size_t count_;
  std::vector<std::int32_t> rows_;
  std::vector<std::int64_t> keys_;
  std::vector<std::int32_t> found_;
  std::vector<std::int32_t> offsets_;

 public:
  AlignedFloats out;
};

void look_up(benchmark::State& state, const Tables& tables, const Pattern& pattern) {
  KeyRequests requests(tables, pattern);
  const auto draw = [&] { requests.draw(); };
  const auto by_row = requests.ours(tables.fixed);
  const auto by_key = requests.ours(tables.keyed);
  std::function<void()> peer;
  if (requests.map_and_fbgemm(0, 0)) {
    const int rows = fastest(
        kFbgemmDistances, [&](int ahead) { return requests.map_and_fbgemm(16, ahead); }, draw);
    const std::size_t keys = fastest(
        std::array<std::size_t, 4>{8, 16, 32, 64},
        [&](std::size_t ahead) { return requests.map_and_fbgemm(ahead, rows); }, draw);
    peer = requests.map_and_fbgemm(keys, rows);
  }
  by_row();
  const std::vector<float> expected(requests.out.values.begin(), requests.out.values.end());
  check_result(by_key, requests.out.values, expected, 0);
  check_result(peer, requests.out.values, expected, 1e-3);
  const double time =
      compare(state, by_key, {{"absl+FBGEMM", peer}, {"by row", by_row}}, draw, Warmth::settled);
  state.counters["ns per key"] = time / static_cast<double>(requests.size());
}

/// Fills an empty table with float rows, so growing and quantizing count.
void insert(benchmark::State& state, const KeyPattern& pattern, std::size_t batch) {
  constexpr std::size_t kDim = 64;
  const std::vector<float> weights = gaussians(batch * kDim);
  const std::vector<std::int64_t> keys = keys_from(pattern, 0, kKeys);
  const KeyedTable table = must(KeyedTable::quantize({}, {}, {0, kDim}));
  const auto row_bytes = static_cast<double>(table.table().spec().row_stride);
  double seconds = 0;
  double most_bytes = 0;
  for (std::size_t first = 0; first < kKeys; first += batch) {
    seconds +=
        seconds_of([&] { must(table.update(std::span(keys).subspan(first, batch), weights)); });
    if (table.size() < kKeys / 2 || table.size() % 100'000 != 0) continue;
    const auto bytes = static_cast<double>(must(table.table().resident_bytes()));
    most_bytes = std::max(most_bytes, bytes / static_cast<double>(table.size()) - row_bytes);
  }
  while (state.KeepRunning()) state.SetIterationTime(seconds);
  state.counters["M inserts/s"] = kKeys / seconds / 1e6;
  state.counters["most bytes per key"] = most_bytes;
}

/// Half of the writer's rows are new keys, and half are erasures of its earlier ones.
void read_beside_turnover(benchmark::State& state, std::size_t batch) {
  const Tables& tables = Tables::shared(64, kKeyPatterns[0]);
  KeyRequests requests(tables, kRanking);
  const auto run = requests.ours(tables.keyed);
  const std::vector<float> weights(batch * tables.dim, 0.5F);
  std::size_t next = kKeys + batch;
  const auto turn_over = [&] {
    must(tables.keyed.update(keys_from(tables.pattern, next, batch), weights));
    must(tables.keyed.erase(keys_from(tables.pattern, next - batch, batch)));
    next += batch;
  };
  compare_beside_writer(state, {run, run, [&] { requests.draw(); }}, turn_over, 2 * batch);
}

}  // namespace

void register_cases() {
  const auto add_lookups = [](std::size_t dim, const KeyPattern& keys, const Pattern& pattern,
                              const char* group) {
    add_case(concat(group, "/", keys.name, " ", pattern.name, " ", dim),
             [=](benchmark::State& state) { look_up(state, Tables::shared(dim, keys), pattern); });
  };
  for (const std::size_t dim : {32U, 128U, 64U}) {
    for (const Pattern& pattern : kSuitePatterns) {
      if (!pattern.skewed && pattern.rows == kRanking.rows)
        add_lookups(dim, kKeyPatterns[0], pattern, "lookups");
    }
  }
  for (const std::size_t batch : {100U, 1000U, 10'000U}) {
    add_case(concat("writer/batches of ", batch),
             [=](benchmark::State& state) { read_beside_turnover(state, batch); });
  }
  for (const KeyPattern& keys : kKeyPatterns) add_lookups(64, keys, kRanking, "patterns");
  for (const KeyPattern& keys : kKeyPatterns) {
    for (const std::size_t batch : {1000U, 100'000U}) {
      add_case(concat("inserts/", keys.name, " in batches of ", batch),
               [=](benchmark::State& state) { insert(state, keys, batch); });
    }
  }
}

}  // namespace quantjit::bench
