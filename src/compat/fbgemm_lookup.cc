// The kernels of the compatibility header that give floats.
#include <array>

#include "base/checks.h"
#include "compat/fbgemm_formats.h"
#include "compat/fbgemm_kernel.h"
#include "embedding/diagnose.h"
#include "embedding/kernel/lookahead.h"
#include "embedding/kernel/lookup_kernel.h"

namespace quantjit::fbgemm::detail {
namespace {

/// Tables come with each call, so their alignment is a guess: malloc's. It only affects
/// prefetching.
constexpr std::uintptr_t kAssumedTableAddress = 16;
/// FBGEMM's row-wise sparse signature does not say how many rows the table has.
constexpr std::uint64_t kAnyMappedRow = std::uint64_t{1} << 31;

LookupSpec make_spec(const Config& config) {
  const auto out_bits = static_cast<int>(8 * size_of(config.out_type));
  // FBGEMM ignores output_bit_rate when it pools, so its callers may pass any value there.
  require(!config.no_bag || config.output_bit_rate == -1 || config.output_bit_rate == out_bits,
          "output_bit_rate is ", config.output_bit_rate, ", but OutType has ", out_bits, " bits");
  LookupSpec spec{
      .rules = {.row = row_geometry(config),
                .mode = config.normalize_by_lengths ? Pooling::mean : Pooling::sum,
                .output = {config.out_type},
                .prunes_minus_one = !config.scale_bias_last,
                .has_row_map = config.is_row_wise_sparse,
                .order = ref::SumOrder::fbgemm,
                .has_fbgemm_bfloat16 = config.is_float8 && config.out_type == FloatType::bfloat16},
      .index_type = config.index_type,
      .bounds_are_lengths = !config.use_offsets};
  if (config.no_bag) spec.rules.mode = Pooling::none;
  if (config.has_weight) {
    spec.weights = config.is_weight_positional && !config.no_bag ? WeightFormat::positional
                                                                 : WeightFormat::per_lookup;
  }
  return spec;
}

LookupSpec without_weights(LookupSpec spec) {
  spec.weights.reset();
  return spec;
}

/// The table's size is known only at the call.
using KernelsByResidence = std::array<LookupKernelPtr, 3>;

KernelsByResidence make_kernels(Backend backend, LookupSpec spec, bool prefetches) {
  KernelsByResidence kernels;
  for (const Residence residence : {Residence::l1, Residence::outer_cache, Residence::memory}) {
    if (prefetches)
      spec.lookahead = choose_lookahead(spec.rules.row, residence, kAssumedTableAddress);
    kernels[static_cast<std::size_t>(residence)] = engine_for(backend, spec);
  }
  return kernels;
}

class PoolingKernel final : public Kernel {
 public:
  PoolingKernel(const Config& config, const LookupSpec& spec, Backend backend)
      : config_(config),
        spec_(spec),
        out_stride_(output_stride(config)),
        kernels_(make_kernels(backend, spec, config.prefetches)),
        unweighted_kernels_(config.is_float8 ? make_kernels(backend, without_weights(spec), true)
                                             : kernels_) {}

  // For a call of a few lookups, the checks cost more than the kernel. Inlining them, and keeping
  // `diagnose` out of line, lets their values stay in registers.
  [[gnu::flatten]] void run(const Call& call) const override {
    if (call.output_size == 0 && call.index_size == 0) return;
    const Lookups lookups = make_lookups(call);
    const Bags bags = bags_of(lookups);
    LookupArgs args = make_args(call, lookups, bags.count());
    const Boundary from = bags.first();
    const Boundary to = bags.advance(from, bags.count());
    if (to.position == bags.index_count() && bags.are_in_order(from, to)) {
      if (bags.count() == 0) return;
      bags.select(from, to, args);
      const Residence residence = residence_of(args.table.index_limit * spec_.rules.row.stride);
      const KernelsByResidence& kernels = call.weights != nullptr ? kernels_ : unweighted_kernels_;
      if (kernels[static_cast<std::size_t>(residence)]->run(args) != kLookupFailed) return;
    }
    diagnose(call, args.table);
  }

 private:
  [[gnu::cold, gnu::noinline]] void diagnose(const Call& call, const ref::Table& table) const {
    const Lookups lookups = make_lookups(call);
    const Bags bags = bags_of(lookups);
    diagnose_coverage(bags, diagnose_table(spec_.rules, table, spec_.weights, lookups, bags,
                                           bags.first(), {1, bags.count(), bags.pooled()}));
  }

  Bags bags_of(const Lookups& lookups) const {
    return {lookups, spec_.rules.mode,
            config_.use_offsets ? OffsetFormat::starts_and_end : OffsetFormat::lengths};
  }

  // FBGEMM reads offsets only as differences, and its callers pass slices that do not start at 0.
  // The arrays are moved back, so that the offsets address them as they are.
  Lookups make_lookups(const Call& call) const {
    const std::size_t bags = to_size(call.output_size, "output_size");
    const std::size_t count = config_.no_bag ? bags : to_size(call.index_size, "index_size");
    const bool has_offsets = config_.use_offsets && !config_.no_bag;
    // If this were const, GCC would copy it through memory, in a way that stalls.
    IndexSpan offsets(call.offsets_or_lengths, config_.no_bag ? 0 : bags + (has_offsets ? 1 : 0),
                      config_.offset_type);
    if (config_.no_bag) require_index_per_row(call);
    require_valid(offsets, "offsets_or_lengths");
    require_valid(IndexSpan(call.indices, count, config_.index_type), "indices");
    require(!config_.has_weight || config_.is_float8 || call.weights != nullptr || count == 0,
            "weights is null");
    const std::size_t first =
        has_offsets
            ? to_size(ref::load_index(offsets.data(), offsets.type(), 0), "the first offset")
            : 0;
    require(first <= kMaxSize, "the first offset is too large: ", first);
    const bool per_lookup = spec_.weights == WeightFormat::per_lookup;
    return {{moved_by(call.indices, -first, size_of(config_.index_type)), first + count,
             config_.index_type},
            offsets,
            {moved_by(call.weights, per_lookup ? -first : 0, sizeof(float)), first + count}};
  }

  LookupArgs make_args(const Call& call, const Lookups& lookups, std::size_t bags) const {
    const std::size_t limit = to_size(call.data_size, "data_size");
    const bool sparse = config_.is_row_wise_sparse;
    const bool reads = limit != 0 && call.index_size != 0;
    checked_product(limit, spec_.rules.row.stride, "the table");
    matrix_extent(bags, spec_.rules.row.dim, out_stride_, "the output");
    require(call.out != nullptr || bags == 0, "out is null");
    require(call.input != nullptr || !reads || sparse, "input is null");
    require(call.compressed_indices_table != nullptr || !reads || !sparse,
            "compressed_indices_table is null");
    const std::uint64_t mapped_rows = call.input == nullptr ? 0 : kAnyMappedRow;
    return {.table = {.data = static_cast<const std::uint8_t*>(call.input),
                      .rows = sparse ? mapped_rows : limit,
                      .index_limit = limit,
                      .row_map = call.compressed_indices_table},
            .indices = lookups.indices.data(),
            .weights = lookups.weights.data(),
            .weight_count = lookups.weights.size(),
            .out = call.out,
            .out_stride_bytes = out_stride_ * size_of(config_.out_type)};
  }

  Config config_;
  LookupSpec spec_;
  std::size_t out_stride_;
  KernelsByResidence kernels_;
  KernelsByResidence unweighted_kernels_;  ///< Only FP8 kernels have the choice at each call.
};

}  // namespace

std::unique_ptr<const Kernel> make_pooling_kernel(const Config& config, Backend backend) {
  return std::make_unique<PoolingKernel>(config, make_spec(config), backend);
}

}  // namespace quantjit::fbgemm::detail
