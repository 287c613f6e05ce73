// A search on a GPU. args.h lists its launches.
#include "top_k/engine.h"

#include "base/plan_access.h"
#include "rows/cuda/device_status.h"
#include "rows/cuda/row_constants.h"
#include "top_k/bound.h"
#include "top_k/cuda/args.h"

namespace quantjit {
namespace {

class CudaSearch final : public SearchEngine {
 public:
  CudaSearch(const cuda::Gpu& gpu, const SearchDesc& desc)
      : desc_(desc),
        padded_dim_(round_up(desc.row.dim, gpu::kChunkColumns)),
        tiles_(ceil_div(desc.rows(), gpu::kScanThreads)),
        program_(gpu, write_source()) {}

  std::size_t scratch_size(const SearchShape& shape) const override {
    Carver memory;
    gpu::SearchArgs args{};
    carve(memory, shape, args);
    return memory.used();
  }

  std::uint64_t run(const SearchCall& call) const override {
    const cuda::ContextScope scope(program_.gpu());
    check_buffers(call);
    gpu::SearchArgs args = args_for(call);
    Carver memory(call.scratch);
    const std::size_t group = carve(memory, call.shape, args);
    CudaStream stream = call.options.stream;
    const auto lock =
        PlanAccess::impl(*call.options.status).enlist(args.faults, program_.gpu(), stream);
    for (; args.first_query < args.batch; args.first_query += group) {
      args.query_count =
          static_cast<gpu::U32>(std::min<std::size_t>(group, args.batch - args.first_query));
      search_group(args, stream);
    }
    return 0;
  }

 private:
  enum Kernel : std::size_t { kPrepare, kScanForFew, kScanForMany, kMerge, kRank };
  static constexpr std::size_t kFewQueries = 16;
  static constexpr std::size_t kResidentForFew = 3;
  static constexpr std::size_t kResidentForMany = 2;

  cuda::Source write_source() const {
    const ref::RowGeometry& row = desc_.row;
    cuda::Source source("top_k/cuda/scan.cuh");
    source.define("Table",
                  row_constants(row, row_alignment(row, desc_.table.packed().data()), 16,
                                {{"kPaddedDim", padded_dim_},
                                 {"kUsesBound", row.quantized() && row.dim <= bound::kWidestRow}}));
    const auto add_scan = [&](std::size_t queries, std::size_t resident) {
      source.add_kernel({concat("TableScan<Table>::run<", queries, ">"), "SearchArgs",
                         gpu::kScanThreads, sizeof(gpu::ScanMemory), resident});
    };
    source.add_kernel({"PrepareQuery<Table>::run", "SearchArgs", gpu::kWarpSize,
                       gpu::kWarpSize * sizeof(bound::Rounding)});
    add_scan(kFewQueries, kResidentForFew);
    add_scan(gpu::kMostQueries, kResidentForMany);
    source.add_kernel({"merge", "SearchArgs", gpu::kMergeThreads, sizeof(gpu::SelectionMemory)});
    source.add_kernel({"rank", "SearchArgs", gpu::kRankThreads});
    return source;
  }

  std::size_t most_blocks(std::size_t queries) const {
    const std::size_t resident = queries <= kFewQueries ? kResidentForFew : kResidentForMany;
    return std::min(tiles_, resident * program_.gpu().multiprocessors);
  }

  /// Returns the number of queries in a group, which keeps the lists within a bound.
  std::size_t carve(Carver& memory, const SearchShape& shape, gpu::SearchArgs& args) const {
    constexpr std::size_t kMostKeys = std::size_t{1} << 24;
    const std::size_t k = std::min(shape.k, desc_.rows());
    const std::size_t room = k + k / 4 + 2 * std::size_t{gpu::kScanThreads};
    const std::size_t group =
        std::clamp<std::size_t>(kMostKeys / (most_blocks(1) * room + padded_dim_), 1,
                                std::min<std::size_t>(shape.batch, gpu::kMostQueries));
    const std::size_t lists = std::max(group * most_blocks(group),
                                       std::min(group, kFewQueries) * most_blocks(kFewQueries));
    args.states = memory.take<gpu::QueryState>(group);
    args.values = memory.take<float>(group * padded_dim_);
    args.weights = memory.take<gpu::U8>(round_up(group, 8) * padded_dim_);
    args.best = memory.take<ranking::Key>(group * shape.k);
    args.next_best = memory.take<ranking::Key>(group * shape.k);
    args.lists = memory.take<ranking::Key>(lists * room);
    args.list_sizes = memory.take<gpu::U32>(lists);
    args.list_room = static_cast<gpu::U32>(room);
    return group;
  }

  void check_buffers(const SearchCall& call) const {
    const cuda::Gpu& gpu = program_.gpu();
    const TopKRunOptions& options = call.options;
    const std::size_t results = call.shape.batch * call.shape.k;
    require(options.status != nullptr, "a search on a GPU needs a DeviceStatus for its errors");
    cuda::require_on_gpu(gpu, call.queries, "the batch of queries");
    cuda::require_on_gpu(gpu, std::span(call.scores, results), "the array of scores");
    cuda::require_on_gpu(gpu, std::span(call.rows, results), "the array of rows");
    cuda::require_on_gpu(gpu, options.allow, "allow");
    cuda::require_on_gpu(gpu, options.exclude, "exclude");
    cuda::require_on_gpu(gpu, options.exclude_offsets, "exclude_offsets");
    cuda::require_on_gpu(gpu, options.scratch, "the scratch memory");
  }

  gpu::SearchArgs args_for(const SearchCall& call) const {
    const TopKRunOptions& options = call.options;
    gpu::SearchArgs args{};
    args.table = desc_.table.packed().data();
    args.rows = desc_.rows();
    args.queries = call.queries.data();
    args.query_type = cuda::for_kernel(call.queries.type());
    args.batch = call.shape.batch;
    args.k = static_cast<gpu::U32>(call.shape.k);
    args.allow = options.allow.empty() ? nullptr : options.allow.data();
    args.allow_stride = call.allow_stride;
    args.is_allow_in_bits = options.allow_format == MaskFormat::bits;
    args.exclude = integers_of(options.exclude);
    args.exclude_offsets = integers_of(options.exclude_offsets);
    args.scores_out = call.scores;
    args.rows_out = reinterpret_cast<gpu::I64*>(call.rows);
    args.tiles = static_cast<gpu::U32>(tiles_);
    args.stride = static_cast<gpu::U32>(ranking::scattering_stride(tiles_));
    return args;
  }

  // With 48 times the rows of the rounds before, a round finds about 48 k keys for each query.
  void search_group(gpu::SearchArgs args, CudaStream stream) const {
    constexpr std::size_t kGrowth = 48;
    program_.launch(kPrepare, args.query_count, stream, args);
    std::size_t end = ceil_div(kGrowth * args.k, gpu::kScanThreads);
    for (; args.end_turn < tiles_; end *= kGrowth) {
      args.first_turn = args.end_turn;
      args.end_turn = static_cast<gpu::U32>(2 * end < tiles_ ? end : tiles_);
      args.blocks = static_cast<gpu::U32>(
          std::min<std::size_t>(most_blocks(args.query_count), args.end_turn - args.first_turn));
      program_.launch(args.query_count <= kFewQueries ? kScanForFew : kScanForMany, args.blocks,
                      stream, args);
      program_.launch(kMerge, args.query_count, stream, args);
      std::swap(args.best, args.next_best);
    }
    program_.launch(kRank, std::size_t{args.query_count} * gpu::pieces(args.k, gpu::kRankThreads),
                    stream, args);
  }

  SearchDesc desc_;
  std::size_t padded_dim_;
  std::size_t tiles_;
  cuda::Program program_;
};

}  // namespace

SearchEnginePtr make_engine(CudaBackend backend, const SearchDesc& desc) {
  return std::make_unique<CudaSearch>(cuda::Gpu::at(backend.gpu), desc);
}

}  // namespace quantjit
