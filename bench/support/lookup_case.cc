#include "support/lookup_case.h"

#include <cmath>
#include <cstring>

#include "base/pages.h"
#include "ref/floats.h"
#include "support/compare.h"
#include "support/data.h"
#include "support/fbgemm_lookup.h"
#include "support/tables.h"

namespace quantjit::bench {
namespace {

/// A timed region makes calls until it has this many lookups, so the clock's own cost is lost.
constexpr std::size_t kLookupsPerRegion = 20'000;

template <class Index, class Out>
class LookupBench {
 public:
  explicit LookupBench(const LookupCase& setup)
      : setup_(setup),
        pattern_(setup.pattern),
        table_(shared_table({.rows = pattern_.rows, .dim = setup.dim, .format = setup.format})),
        own_table_(setup.subject == Subject::plan_on_own_memory ? must(table_.clone()) : table_),
        calls_(std::max<std::size_t>(1, kLookupsPerRegion / (pattern_.bags * pattern_.lookups))),
        weights_(gaussians(setup.weighted ? 2 * pattern_.bags * pattern_.lookups : 0)),
        out_memory_(allocate_pages(out_size() * sizeof(Out))),
        out_(out_memory_.get(), out_size(), setup.out) {}

  void run(benchmark::State& state) {
    const Runner reference = through_plan(Isa::reference);
    const Runner peer = through(fbgemm_kernel<Index, Out>(table_.spec(), setup_.weighted));
    const Runner ours = choose_subject(peer);
    check_against(reference, ours, setup_.subject <= Subject::plan_on_own_memory);
    if (peer) check_against(reference, peer, false);

    const Runner touch = [this](const Call& call) { touch_rows<Index>(own_table_, call.indices); };
    const auto prepare = [this] { draw_calls(); };
    const double nanoseconds =
        compare(state, all_calls(ours),
                {{"FBGEMM", all_calls(peer)}, {"touch only", all_calls(touch)}}, prepare);
    const double per_lookup =
        nanoseconds / static_cast<double>(calls_.size() * pattern_.bags * pattern_.lookups);
    state.counters["ns/lookup"] = per_lookup;
    state.counters["GB/s"] = static_cast<double>(table_.spec().row_stride) / per_lookup;
    if (setup_.subject == Subject::plan) {
      compare_briefly(state, all_calls(ours), {"reference", all_calls(reference)}, prepare);
    }
    if (setup_.subject == Subject::plan_on_own_memory) {
      state.counters["% huge pages"] = 100.0 *
                                       static_cast<double>(must(own_table_.huge_page_bytes())) /
                                       static_cast<double>(own_table_.packed().size());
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

  Runner choose_subject(const Runner& peer) const {
    if (setup_.subject == Subject::fbgemm) return peer;
    if (setup_.subject != Subject::compat_header) return through_plan(std::nullopt);
    return through(compat_kernel<Index, Out>(table_.spec(), setup_.weighted));
  }

  Runner through_plan(std::optional<Isa> isa) const {
    const auto bag = must(EmbeddingBag::create(
        own_table_, {.offsets = OffsetFormat::starts_and_end, .output = {setup_.out}, .isa = isa}));
    return [this, bag](const Call& call) {
      const std::span weights(weights_.data(), setup_.weighted ? call.indices.size() : 0);
      must(bag.run({call.indices, call.offsets, weights}, out_));
    };
  }

  Runner through(const FbgemmKernel<Index, Out>& kernel) const {
    if (!kernel) return {};
    return [this, kernel](const Call& call) {
      if (!kernel(std::ssize(call.offsets) - 1, std::ssize(call.indices),
                  static_cast<std::int64_t>(pattern_.rows), table_.packed().data(),
                  call.indices.data(), call.offsets.data(), weights_.data(),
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
  const EmbeddingTable& table_;
  EmbeddingTable own_table_;
  std::vector<Call> calls_;
  std::vector<float> weights_;
  std::shared_ptr<std::uint8_t> out_memory_;
  FloatSpan out_;
};

}  // namespace

void add_lookup_case(const std::string& group, const LookupCase& setup, const std::string& label) {
  const std::string name =
      (label.empty() ? setup.pattern.name : label) + " " + std::to_string(setup.dim);
  add_case(group + "/" + name, [setup](benchmark::State& state) {
    if (setup.index == IndexType::int64) return LookupBench<std::int64_t, float>(setup).run(state);
    if (setup.out == FloatType::float32) return LookupBench<std::int32_t, float>(setup).run(state);
    LookupBench<std::int32_t, std::uint16_t>(setup).run(state);
  });
}

}  // namespace quantjit::bench
