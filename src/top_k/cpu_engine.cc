// A search on the CPU. A large batch is taken in groups, with one pass over the table for each.
// Every thread keeps its own best rows, and those are merged at the end of the pass.
#include <memory>

#include "ref/floats.h"
#include "rows/request_fault.h"
#include "rows/whole_table_pass.h"
#include "threads/parallel.h"
#include "top_k/scan.h"

namespace quantjit {
namespace {

/// A call's scratch memory. Without memory it only measures that.
class SearchMemory {
 public:
  SearchMemory(const Searcher& searcher, const SearchShape& shape, std::byte* scratch)
      : memory_(scratch),
        k_(std::clamp<std::size_t>(searcher.desc.rows(), 1, shape.k)),
        group_size_(group_size_for(searcher.desc.row.dim, shape.batch)),
        group_(carve_group(searcher, shape.excluded)),
        threads_(std::clamp<std::size_t>(Chunks(searcher.desc.rows()).count(), 1, shape.threads)),
        scans_(memory_.take<Scan>(threads_)) {
    for (std::size_t i = 0; i < threads_; ++i) {
      const Scan scan(searcher, memory_, group_size_, k_);
      if (scratch != nullptr) std::construct_at(scans_ + i, scan);
    }
  }

  std::size_t size() const { return memory_.used(); }
  std::size_t group_size() const { return group_size_; }
  QueryGroup& group() { return group_; }
  std::span<Scan> scans() const { return {scans_, threads_}; }

 private:
  /// A larger group would hardly save time, and its queries and keys would crowd the caches.
  std::size_t group_size_for(std::size_t dim, std::size_t batch) const {
    constexpr std::size_t kMostQueries = 256;
    constexpr std::size_t kMostBytes = std::size_t{16} << 20;
    const std::size_t bytes = BestRows::room_for(k_) * sizeof(ranking::Key) + dim * sizeof(float);
    return std::min({batch, kMostQueries, std::bit_floor(kMostBytes / bytes)});
  }

  QueryGroup carve_group(const Searcher& searcher, std::size_t excluded) {
    const std::size_t stride = jit::query_sum_index(searcher.desc.row.dim) + ref::kScoreLanes;
    return {0,
            0,
            stride,
            memory_.take<float>(group_size_ * stride),
            Exclusions(memory_, group_size_, excluded),
            searcher.prefilter ? searcher.prefilter->carve_panels(memory_, group_size_)
                               : Prefilter::Panels()};
  }

  Carver memory_;
  std::size_t k_;
  std::size_t group_size_;
  QueryGroup group_;
  std::size_t threads_;
  Scan* scans_;
};

class CpuSearch final : public SearchEngine {
 public:
  CpuSearch(const SearchDesc& desc, std::unique_ptr<const Scorer> scorer,
            std::unique_ptr<const Prefilter> prefilter)
      : searcher_{desc, LiveRows::of(desc.table), std::move(scorer), std::move(prefilter)} {}

  std::size_t scratch_size(const SearchShape& shape) const override {
    return SearchMemory(searcher_, shape, nullptr).size();
  }

  std::uint64_t run(const SearchCall& call) const override {
    for (std::size_t query = 0; query < call.shape.batch; ++query) check(call, query);
    SearchMemory memory(searcher_, call.shape, call.scratch);
    const std::span<Scan> scans = memory.scans();
    const AllowMask allow(call, searcher_.desc.rows());
    const WholeTablePass pass(searcher_.desc.table);
    QueryGroup& group = memory.group();
    for (; group.first < call.shape.batch; group.first += group.count) {
      group.count = std::min(memory.group_size(), call.shape.batch - group.first);
      prepare(call, group);
      Chunks chunks(searcher_.desc.rows());
      parallel_for(call.options.executor, scans.size(),
                   [&](std::size_t i) { scans[i].run(group, allow, chunks); });
      parallel_ranges(call.options.executor, group.count, kKeysPerTask / call.shape.k,
                      [&](std::size_t begin, std::size_t end) {
                        for (std::size_t i = begin; i < end; ++i) finish(call, group, scans, i);
                      });
    }
    std::uint64_t scored = 0;
    for (const Scan& scan : scans) scored += scan.scored_pairs();
    return scored;
  }

 private:
  static constexpr std::size_t kKeysPerTask = 1024;

  std::size_t dim() const { return searcher_.desc.row.dim; }
  float value_of(const SearchCall& call, std::size_t query, std::size_t column) const {
    return ref::load_float(call.queries.data(), call.queries.type(), query * dim() + column);
  }

  void check(const SearchCall& call, std::size_t query) const {
    for (std::size_t column = 0; column < dim(); ++column) {
      const float value = value_of(call, query, column);
      if (std::abs(value) < ranking::kQueryLimit) continue;
      report_fault(
          {gpu::RequestFault::query_value, std::bit_cast<std::uint32_t>(value), 0, column, query},
          {});
    }
    Exclusions::check(call, query, searcher_.desc.rows());
  }

  void prepare(const SearchCall& call, QueryGroup& group) const {
    for (std::size_t query = 0; query < group.count; ++query) {
      float* values = group.values + query * group.stride;
      for (std::size_t i = 0; i < group.stride; ++i)
        values[i] = i < dim() ? value_of(call, group.first + query, i) : 0;
      values[jit::query_sum_index(dim())] = ref::query_sum({values, dim()});
    }
    group.exclusions.assign(call, group.first, group.count);
    const Prefilter* prefilter = searcher_.prefilter.get();
    const bool may_pay = prefilter != nullptr && prefilter->pays(1, group.count, group.count);
    group.panels.queries = may_pay ? group.count : 0;
    if (may_pay) prefilter->pack(group.values, group.stride, group.panels);
  }

  static void finish(const SearchCall& call, const QueryGroup& group, std::span<Scan> scans,
                     std::size_t query) {
    BestRows& best = scans[0].best(query);
    for (const Scan& other : scans.subspan(1)) {
      for (const ranking::Key key : other.best(query).keys()) best.offer(key);
    }
    const std::span<const ranking::Key> keys = best.sorted();
    const std::size_t start = (group.first + query) * call.shape.k;
    for (std::size_t i = 0; i < call.shape.k; ++i) {
      const ranking::Key key = i < keys.size() ? keys[i] : ranking::kMissing;
      ref::store(call.scores, start + i, ranking::score_bits_of(key));
      ref::store<std::int64_t>(call.rows, start + i, ranking::row_of(key));
    }
  }

  Searcher searcher_;
};

}  // namespace

SearchEnginePtr make_engine(ReferenceBackend backend, const SearchDesc& desc) {
  return std::make_unique<CpuSearch>(desc, make_scorer(backend, desc.row), nullptr);
}

SearchEnginePtr make_engine(JitBackend backend, const SearchDesc& desc) {
  return std::make_unique<CpuSearch>(desc, make_scorer(backend, desc.row),
                                     Prefilter::create(backend.isa, desc.row));
}

}  // namespace quantjit
