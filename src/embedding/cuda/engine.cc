// Lookups on a GPU: one launch serves all the tables.
#include "embedding/engine.h"

#include <atomic>
#include <map>
#include <vector>

#include "base/checks.h"
#include "base/plan_access.h"
#include "embedding/cuda/args.h"
#include "embedding/cuda/row_kind.h"
#include "rows/cuda/device_status.h"
#include "rows/modulus.h"

namespace quantjit {
namespace {

static_assert(gpu::kBiasBlock == ref::kBiasBlock && gpu::kCarryBlock == ref::kCarryBlock);

/// A table as the kernel takes it. The plan keeps its rows alive.
struct GpuTable {
  GpuTable(const cuda::Gpu& gpu, const BagDesc& desc)
      : kind(desc),
        row_map(gpu, desc.options.row_map),
        zeros(gpu, std::vector<gpu::U8>(kind.row.row_bytes)) {
    const ref::PoolingRules& rules = desc.rules;
    const ref::Table& rows = desc.rows;
    const Modulus modulus = Modulus::of(rows.index_limit, rules.ids);
    args = {.rows = rows.data,
            .zeros = zeros.data(),
            .row_map = row_map.data(),
            .index_limit = rows.index_limit,
            .reciprocal = rules.ids != IdMapping::rows ? modulus.reciprocal : 0,
            .correction = modulus.correction,
            .padding_idx = rows.padding_idx,
            .column = 0,
            .output = cuda::for_kernel(rules.output),
            .number = 0,
            .has_padding = rules.has_padding,
            .prunes_minus_one = rules.prunes_minus_one,
            .skips_bad_indices = rules.skips_bad_indices,
            .takes_mean = rules.mode == Pooling::mean};
  }

  RowKind kind;
  cuda::DeviceArray<std::int32_t> row_map;
  cuda::DeviceArray<gpu::U8> zeros;
  gpu::LookupTable args{};
};

/// The kernels for some tables, and what each of the blocks on one strip of bags is to do.
struct LookupLayout {
  static constexpr std::size_t kLookUp = 0;
  static constexpr std::size_t kLookUpSingles = 1;
  static constexpr std::size_t kSumLengths = 2;

  explicit LookupLayout(std::span<const GpuTable> tables) {
    std::size_t column = 0;
    for (std::size_t number = 0; number < tables.size(); ++number) {
      const RowKind& kind = tables[number].kind;
      gpu::LookupPart part{tables[number].args, 0, number_of(kind)};
      part.table.number = static_cast<gpu::U32>(number);
      part.table.column = std::exchange(column, column + kind.row.dim);
      for (; part.part < kind.parts(); ++part.part) parts.push_back(part);
    }
    const char* function = tables.size() == 1 ? "look_up<" : "look_up_in_many<";
    for (const gpu::U32 bags_per_team : {1U, gpu::kSinglesPerTeam}) {
      source.add_kernel({concat(function, bags_per_team, ", ", comma_list(names), ">"),
                         "LookupArgs", gpu::kLookupThreads, shared_bytes, 8});
    }
    source.add_kernel({"sum_length_runs", "LookupArgs", gpu::kLookupThreads, shared_bytes});
  }

  gpu::U32 number_of(const RowKind& kind) {
    cuda::Source alone("");
    kind.define_in(alone, "");
    const auto [entry, is_new] = numbers.emplace(alone.text(), names.size());
    if (is_new) {
      kind.define_in(source, names.emplace_back(concat("Kind", names.size())));
      shared_bytes = std::max<std::size_t>(
          shared_bytes,
          gpu::lookup_shared_bytes(kind.team, kind.in_flight * kind.row.bytes_of(kind.values)));
    }
    return entry->second;
  }

  cuda::Source source{"embedding/cuda/lookup.cuh"};
  std::vector<gpu::LookupPart> parts;
  std::map<std::string, gpu::U32> numbers;
  std::vector<std::string> names;
  std::size_t shared_bytes = 0;
};

/// 0 if the blocks can sum all the lengths before their own bags themselves.
gpu::U32 length_run(const Bags& bags) {
  if (!bags.pooled() || !bags.are_lengths() || bags.count() <= gpu::kMostLengthsWithoutRuns)
    return 0;
  return std::max(gpu::kLeastLengthRun,
                  static_cast<gpu::U32>(ceil_div(bags.count(), gpu::kMostLengthRuns)));
}

/// A block takes a bag in less time than a team, but with more work. So only bags that stand out
/// from the batch get a block, and bags that are long enough for a carry.
gpu::U32 longest_short_bag(const Bags& bags) {
  const std::uint64_t mean = bags.index_count() / std::max<std::size_t>(bags.count(), 1);
  return static_cast<gpu::U32>(std::clamp<std::uint64_t>(4 * mean, 128, gpu::kCarryBlock + 1));
}

constexpr std::uint64_t kCautiousCalls = 4;

class CudaLookupEngine final : public LookupEngine {
 public:
  CudaLookupEngine(const cuda::Gpu& gpu, const std::vector<GpuTable>& tables, WeightFormat weights)
      : CudaLookupEngine(gpu, tables, weights, LookupLayout(tables)) {}

  std::uint64_t run(const LookupCall& call) const override {
    const cuda::ContextScope scope(program_.gpu());
    check_buffers(call);
    gpu::LookupArgs args = args_for(call);
    CudaStream stream = call.options.stream;
    const auto& status = PlanAccess::impl(*call.options.status);
    const auto lock = status.enlist(args.faults, program_.gpu(), stream);
    args.workspace = reinterpret_cast<gpu::LookupWorkspace*>(status.workspace.data());
    if (args.run_length != 0) {
      program_.launch(LookupLayout::kSumLengths, ceil_div(call.bags.count(), args.run_length),
                      stream, args);
    }
    const bool expects_singles = call.bags.index_count() == call.bags.count();
    const std::size_t strip =
        gpu::kStripBags * std::size_t{expects_singles ? gpu::kSinglesPerTeam : 1};
    // Even an empty batch gets a block, which checks the offsets.
    const std::size_t blocks = std::max<std::size_t>(ceil_div(call.batch, strip) * part_count_, 1);
    program_.launch(expects_singles ? LookupLayout::kLookUpSingles : LookupLayout::kLookUp, blocks,
                    stream, args);
    if (!args.may_put_off) return 0;
    for (const gpu::LookupPhase phase : {gpu::LookupPhase::runs, gpu::LookupPhase::totals}) {
      args.phase = phase;
      program_.launch(LookupLayout::kLookUp, gpu::kRunSlots, stream, args);
    }
    return 0;
  }

  std::unique_ptr<const LookupEngine> join(
      std::span<const LookupEngine* const> parts) const override {
    std::vector<GpuTable> tables;
    for (const LookupEngine* part : parts) {
      const std::vector<GpuTable>& more = dynamic_cast<const CudaLookupEngine&>(*part).tables_;
      tables.insert(tables.end(), more.begin(), more.end());
    }
    return std::make_unique<CudaLookupEngine>(program_.gpu(), tables, weights_);
  }

 private:
  CudaLookupEngine(const cuda::Gpu& gpu, const std::vector<GpuTable>& tables, WeightFormat weights,
                   const LookupLayout& layout)
      : tables_(tables),
        weights_(weights),
        program_(gpu, layout.source),
        parts_(gpu, tables.size() == 1 ? std::span<const gpu::LookupPart>() : layout.parts),
        part_count_(static_cast<gpu::U32>(layout.parts.size())),
        has_huge_bags_(gpu) {}

  void check_buffers(const LookupCall& call) const {
    const cuda::Gpu& gpu = program_.gpu();
    const LookupRunOptions& options = call.options;
    require(options.status != nullptr, "a lookup on a GPU needs a DeviceStatus for its errors");
    require(call.bags.count() < std::numeric_limits<gpu::U32>::max(),
            "the batch is too large for one call on a GPU");
    cuda::require_on_gpu(gpu, call.lookups.indices, "the array of indices");
    cuda::require_on_gpu(gpu, call.lookups.offsets, "the array of offsets");
    cuda::require_on_gpu(gpu, call.lookups.weights, "the array of weights");
    cuda::require_on_gpu(gpu, FloatSpan(call.out.data(), call.out_extent, call.out.type()),
                         "the output");
    cuda::require_on_gpu(gpu, std::span(options.skipped, options.skipped == nullptr ? 0 : 1),
                         "skipped", cuda::Reach::pinned_too);
    cuda::require_on_gpu(gpu, options.skipped_per_table, "skipped_per_table",
                         cuda::Reach::pinned_too);
  }

  gpu::LookupArgs args_for(const LookupCall& call) const {
    const Lookups& lookups = call.lookups;
    const std::span<std::size_t> counts = call.options.skipped_per_table;
    const bool has_weights = !lookups.weights.empty();
    gpu::LookupArgs args{};
    args.only_table = tables_[0].args;
    args.parts = parts_.data();
    args.part_count = part_count_;
    args.request = {tables_.size(), call.batch, call.bags.pooled()};
    args.indices = integers_of(lookups.indices);
    args.offsets = integers_of(lookups.offsets);
    args.are_lengths = call.bags.pooled() && call.bags.are_lengths();
    args.are_weights_positional = has_weights && weights_ == WeightFormat::positional;
    args.weights = has_weights ? lookups.weights.data() : nullptr;
    args.weight_count = lookups.weights.size();
    args.out = call.out.data();
    args.out_stride = call.out_stride;
    args.run_length = length_run(call.bags);
    args.skipped = reinterpret_cast<gpu::U64*>(call.options.skipped);
    args.skipped_per_table = reinterpret_cast<gpu::U64*>(counts.empty() ? nullptr : counts.data());
    args.longest_short_bag = longest_short_bag(call.bags);
    const bool has_met_one = has_huge_bags_.is_set();
    args.has_huge_bags = has_met_one ? nullptr : has_huge_bags_.address();
    args.may_put_off = has_met_one || calls_++ < kCautiousCalls;
    return args;
  }

  std::vector<GpuTable> tables_;
  WeightFormat weights_;
  cuda::Program program_;
  cuda::DeviceArray<gpu::LookupPart> parts_;
  gpu::U32 part_count_;
  /// Putting runs off takes two more launches, or 7 microseconds on an H100. So a plan stops doing
  /// that if its first calls have no huge bag, until it meets one. The bits are the same.
  cuda::HostFlag has_huge_bags_;
  mutable std::atomic<std::uint64_t> calls_ = 0;
};

}  // namespace

std::unique_ptr<const LookupEngine> make_engine(CudaBackend backend, const BagDesc& desc) {
  const cuda::Gpu& gpu = cuda::Gpu::at(backend.gpu);
  return std::make_unique<CudaLookupEngine>(gpu, std::vector{GpuTable(gpu, desc)},
                                            desc.options.weights);
}

}  // namespace quantjit
