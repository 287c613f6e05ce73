#include "support/lookup_case.h"

#include <cmath>
#include <cstring>

#include "base/pages.h"
#include "ref/floats.h"
#include "support/compare.h"
#include "support/data.h"
#include "support/fbgemm_lookup.h"
#include "support/touch.h"

namespace quantjit::bench {
namespace {

/// A timed region makes calls until it has this many lookups, so the clock's own cost is lost.
constexpr std::size_t kLookupsPerRegion = 20'000;

EmbeddingTable our_table(const LookupCase& setup) {
  return shared_table({.rows = setup.pattern.rows, .dim = setup.dim, .format = setup.format},
                      setup.pages);
}

/// It is the same memory as ours, unless FBGEMM lacks the format or is meant to lack the pages.
/// Against itself, FBGEMM gets two tables, since that is where a bias in the method would hide.
EmbeddingTable peer_table(const LookupCase& setup) {
  if (!kHasFbgemm) return our_table(setup);
  if (setup.subject == Subject::fbgemm) return make_table(our_table(setup).spec(), setup.pages);
  LookupCase theirs = setup;
  if (setup.format == RowFormat::int8_inline) theirs.format = RowFormat::int8;
  if (setup.peer_has_small_pages) theirs.pages = Pages::small;
  return our_table(theirs);
}

template <class Index, class Out>
class LookupBench {
 public:
  explicit LookupBench(const LookupCase& setup)
      : setup_(setup),
        pattern_(setup.pattern),
        table_(our_table(setup)),
        peer_table_(peer_table(setup)),
        calls_(std::max<std::size_t>(1, kLookupsPerRegion / (pattern_.bags * pattern_.lookups))),
        weights_(gaussians(setup.weighted ? 2 * pattern_.bags * pattern_.lookups : 0)),
        out_memory_(allocate_pages(out_size() * sizeof(Out))),
        out_(out_memory_.get(), out_size(), setup.out) {}

  void run(benchmark::State& state) {
    const int distance = kHasFbgemm ? best_fbgemm_distance(state) : 0;
    const Runner peer = kHasFbgemm ? fbgemm_on(peer_table_, distance) : Runner();
    const Runner ours = choose_subject(distance);
    const Runner reference = through_plan(table_, Isa::reference);
    check_against(reference, ours, setup_.subject == Subject::plan);
    if (peer) check_against(through_plan(peer_table_, Isa::reference), peer, false);

    const double nanoseconds = compare_with_rivals(state, all_calls(ours), all_calls(peer));
    state.counters["ns/lookup"] =
        nanoseconds / static_cast<double>(calls_.size() * pattern_.bags * pattern_.lookups);
    if (setup_.subject == Subject::plan)
      compare_briefly(state, all_calls(ours), {"reference", all_calls(reference)}, prepare_);
    if (setup_.format == RowFormat::int8_inline) {
      state.counters["% error"] = percent_error(setup_.format, setup_.dim, pattern_.lookups);
      state.counters["% FBGEMM error"] =
          percent_error(RowFormat::int8, setup_.dim, pattern_.lookups);
    }
  }

 private:
  struct Call {
    std::vector<Index> indices;
    std::vector<std::int32_t> offsets;
  };
  using Runner = std::function<void(const Call&)>;

  std::size_t out_size() const { return pattern_.bags * setup_.dim; }

  // Whoever ran second on the same indices would find the rows cached.
  void draw_calls() {
    for (Call& call : calls_) {
      call.offsets.assign(1, 0);
      for (std::size_t bag = 0; bag < pattern_.bags; ++bag) {
        const std::size_t length =
            setup_.varying_lengths ? random_below(2 * pattern_.lookups + 1) : pattern_.lookups;
        call.offsets.push_back(call.offsets.back() + static_cast<std::int32_t>(length));
      }
      call.indices.resize(static_cast<std::size_t>(call.offsets.back()));
      for (Index& index : call.indices) {
        const bool is_hot = pattern_.skewed && random_below(2) == 0;
        index = static_cast<Index>(is_hot ? 50 * random_below(pattern_.rows / 50)
                                          : random_below(pattern_.rows));
      }
    }
  }

  double compare_with_rivals(benchmark::State& state, const std::function<void()>& ours,
                             const std::function<void()>& peer) const {
    const Contender touch{"touch only", fastest_touch()};
    if (table_.packed().data() == peer_table_.packed().data())
      return compare(state, ours, {{"FBGEMM", peer}, touch}, prepare_);
    // In the same rounds, the touch loop would keep our table warmer than FBGEMM's.
    compare_briefly(state, ours, touch, prepare_);
    return compare(state, ours, {{"FBGEMM", peer}}, prepare_, Warmth::settled);
  }

  Runner fbgemm_on(const EmbeddingTable& table, int distance) const {
    return through(fbgemm_kernel<Index, Out>(table.spec(), setup_.weighted, distance), table);
  }

  int best_fbgemm_distance(benchmark::State& state) const {
    const int distance = fastest(
        kFbgemmDistances, [&](int each) { return all_calls(fbgemm_on(peer_table_, each)); },
        prepare_);
    state.counters["distance"] = distance;
    return distance;
  }

  std::function<void()> fastest_touch() const {
    const auto with = [this](std::size_t window) {
      return all_calls(
          [this, window](const Call& call) { touch_rows<Index>(table_, call.indices, window); });
    };
    return with(fastest(kTouchWindows, with, prepare_));
  }

  Runner choose_subject(int fbgemm_distance) const {
    if (setup_.subject == Subject::fbgemm) return fbgemm_on(table_, fbgemm_distance);
    if (setup_.subject != Subject::compat_header) return through_plan(table_, std::nullopt);
    return through(compat_kernel<Index, Out>(table_.spec(), setup_.weighted), table_);
  }

  Runner through_plan(const EmbeddingTable& table, std::optional<Isa> isa) const {
    const auto bag = must(EmbeddingBag::create(
        table, {.offsets = OffsetFormat::starts_and_end, .output = {setup_.out}, .isa = isa}));
    return [this, bag](const Call& call) {
      const std::span weights(weights_.data(), setup_.weighted ? call.indices.size() : 0);
      must(bag.run({call.indices, call.offsets, weights}, out_));
    };
  }

  Runner through(const FbgemmKernel<Index, Out>& kernel, const EmbeddingTable& table) const {
    return [this, kernel, data = table.packed().data()](const Call& call) {
      if (!kernel(std::ssize(call.offsets) - 1, std::ssize(call.indices),
                  static_cast<std::int64_t>(pattern_.rows), data, call.indices.data(),
                  call.offsets.data(), setup_.weighted ? weights_.data() : nullptr,
                  static_cast<Out*>(out_.data()))) {
        check(false, "a kernel returned false");
      }
    };
  }

  std::function<void()> all_calls(const Runner& runner) const {
    if (!runner) return {};
    return [this, runner] {
      for (const Call& call : calls_) runner(call);
    };
  }

  std::vector<float> results(const Runner& runner) const {
    std::memset(out_.data(), 0xff, out_.size_bytes());
    runner(calls_[0]);
    std::vector<float> values(out_.size());
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = ref::load_float(out_.data(), out_.type(), i);
    return values;
  }

  /// FBGEMM's order of arithmetic rounds differently, so it is only held close.
  void check_against(const Runner& reference, const Runner& runner, bool exactly) {
    draw_calls();
    const std::vector<float> expected = results(reference);
    const std::vector<float> actual = results(runner);
    for (std::size_t i = 0; i < actual.size(); ++i) {
      const float tolerance = exactly ? 0 : 2e-3F * (1 + std::abs(expected[i]));
      check(std::abs(actual[i] - expected[i]) <= tolerance, "a result differs from the reference");
    }
  }

  const LookupCase& setup_;
  const Pattern& pattern_;
  EmbeddingTable table_;
  EmbeddingTable peer_table_;
  std::vector<Call> calls_;
  std::vector<float> weights_;
  std::shared_ptr<std::uint8_t> out_memory_;
  FloatSpan out_;
  std::function<void()> prepare_ = [this] { draw_calls(); };
};

}  // namespace

void add_lookup_case(const std::string& group, const LookupCase& setup, const std::string& label) {
  if (setup.pages == Pages::huge && !has_huge_pages()) return;
  const std::string name =
      (label.empty() ? setup.pattern.name : label) + " " + std::to_string(setup.dim);
  add_case(group + "/" + name, [setup](benchmark::State& state) {
    if (setup.index == IndexType::int64) return LookupBench<std::int64_t, float>(setup).run(state);
    if (setup.out == FloatType::float32) return LookupBench<std::int32_t, float>(setup).run(state);
    LookupBench<std::int32_t, std::uint16_t>(setup).run(state);
  });
}

}  // namespace quantjit::bench
