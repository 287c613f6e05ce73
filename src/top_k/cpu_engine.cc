// A search on the CPU. A large batch is taken in groups, with one pass over the table for each.
// Every thread keeps its own best rows, and those are merged at the end of the pass.
#include <memory>

#include "ref/floats.h"
#include "rows/request_fault.h"
#include "rows/whole_table_pass.h"
#include "threads/parallel.h"
#include "top_k/keyed_spans.h"
#include "top_k/scan.h"

namespace quantjit {
namespace {

/// A call's scratch memory. Without memory it only measures that.
class SearchMemory {
 public:
  SearchMemory(const Searcher& searcher, const SearchShape& shape, std::byte* scratch)
      : memory_(scratch),
        group_size_(group_size_for(searcher.desc, shape)),
        group_(carve_group(searcher, shape.excluded)),
        allowed_keys_(memory_.take<std::int64_t>(shape.allowed_keys)),
        threads_(
            searcher.desc.table.is_keyed()
                ? shape.threads
                : std::clamp<std::size_t>(Chunks(searcher.desc.rows()).count(), 1, shape.threads)),
        scans_(memory_.take<Scan>(threads_)) {
    for (std::size_t i = 0; i < threads_; ++i) {
      const Scan scan(searcher, memory_, group_size_, shape.k);
      if (scratch != nullptr) std::construct_at(scans_ + i, scan);
    }
  }

  std::size_t size() const { return memory_.used(); }
  std::size_t group_size() const { return group_size_; }
  QueryGroup& group() { return group_; }
  std::int64_t* allowed_keys() const { return allowed_keys_; }
  std::span<Scan> scans() const { return {scans_, threads_}; }

 private:
  /// A larger group would hardly save time, and its queries and keys would crowd the caches.
  static std::size_t group_size_for(const SearchDesc& desc, const SearchShape& shape) {
    constexpr std::size_t kMostQueries = 256;
    constexpr std::size_t kMostBytes = std::size_t{16} << 20;
    const std::size_t bytes =
        Leaders::bytes_per_query(desc, shape.k) + desc.row.dim * sizeof(float);
    return std::min({shape.batch, kMostQueries, std::bit_floor(kMostBytes / bytes)});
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
  std::size_t group_size_;
  QueryGroup group_;
  std::int64_t* allowed_keys_;
  std::size_t threads_;
  Scan* scans_;
};

class CpuSearch final : public SearchEngine {
 public:
  CpuSearch(const SearchDesc& desc, std::unique_ptr<const Scorer> scorer,
            std::unique_ptr<const Prefilter> prefilter)
      : searcher_{desc, std::move(scorer), std::move(prefilter)} {}

  std::size_t scratch_size(const SearchShape& shape) const override {
    return SearchMemory(searcher_, shape, nullptr).size();
  }

  std::uint64_t run(const SearchCall& call) const override {
    for (std::size_t query = 0; query < call.shape.batch; ++query) check(call, query);
    SearchMemory memory(searcher_, call.shape, call.scratch);
    const WholeTablePass pass(searcher_.desc.table);
    const bool has_own_keys = call.options.allow_keys && call.options.allows_keys_per_query;
    AllowedKeys allowed;
    QueryGroup& group = memory.group();
    for (; group.first < call.shape.batch; group.first += group.count) {
      group.count =
          has_own_keys ? 1 : std::min(memory.group_size(), call.shape.batch - group.first);
      prepare(call, group);
      if (call.options.allow_keys && (has_own_keys || !allowed))
        allowed = distinct_allowed_keys(call, group.first, memory.allowed_keys());
      const std::span<Scan> scans = scan_table(call, group, allowed, memory.scans());
      parallel_ranges(call.options.executor, group.count, kKeysPerTask / call.shape.k,
                      [&](std::size_t begin, std::size_t end) {
                        for (std::size_t i = begin; i < end; ++i) finish(call, group, scans, i);
                      });
    }
    std::uint64_t scored = 0;
    for (const Scan& scan : memory.scans()) scored += scan.scored_pairs();
    return scored;
  }

 private:
  static constexpr std::size_t kKeysPerTask = 1024;

  /// Returns the scans that took part.
  std::span<Scan> scan_table(const SearchCall& call, const QueryGroup& group, AllowedKeys allowed,
                             std::span<Scan> scans) const {
    const SearchDesc& desc = searcher_.desc;
    const KeyedRows* keyed = KeyedRows::of(desc.table);
    const AllowMask allow(call, desc.rows());
    Chunks chunks(keyed == nullptr ? desc.rows()
                  : allowed        ? allowed->size()
                                   : keyed->slots().end());
    scans = scans.first(std::clamp<std::size_t>(chunks.count(), 1, scans.size()));
    parallel_for(call.options.executor, scans.size(), [&](std::size_t i) {
      if (keyed == nullptr) {
        SpanReader source(desc, allow, chunks);
        scans[i].run(group, allow, source);
      } else {
        KeyedSpanReader source(desc, allowed, chunks);
        scans[i].run(group, allow, source);
      }
    });
    return scans;
  }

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
    Exclusions::check(call, query, searcher_.desc);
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
    for (Scan& other : scans.subspan(1)) scans[0].leaders().take_from(other.leaders(), query);
    scans[0].leaders().write(query, call, group.first + query);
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
