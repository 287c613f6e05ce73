#include <quantjit/compat/fbgemm.h>

#include <array>

#include "base/checks.h"
#include "compat/fbgemm_formats.h"
#include "embedding/diagnose.h"
#include "embedding/lookahead.h"
#include "embedding/lookup_kernel.h"
#include "embedding/table_spec.h"
#include "jit/isa_choice.h"

namespace quantjit::fbgemm {
namespace {

// It has no destructor, so a kernel may still fail in a global one.
struct ThreadError {
  StatusCode code;
  std::array<char, 256> message;
};
constinit thread_local ThreadError thread_error{};

}  // namespace

Status last_error() {
  if (thread_error.code == StatusCode::ok) return {};
  return guarded([] { fail(thread_error.code, thread_error.message.data()); });
}

namespace detail {
namespace {

/// Tables come with each call, so their alignment is a guess: malloc's. It only affects
/// prefetching.
constexpr std::uintptr_t kAssumedTableAddress = 16;
/// FBGEMM's row-wise sparse signature does not say how many rows the table has.
constexpr std::uint64_t kAnyMappedRow = std::uint64_t{1} << 31;

LookupSpec make_spec(const Config& config) {
  const std::size_t element_bytes =
      config.bit_rate > 8 ? to_size(config.bit_rate, "bit_rate") / 8 : 1;
  require(config.input_stride != 0, "input_stride is 0");
  require(config.output_bit_rate == -1 ||
              config.output_bit_rate == static_cast<int>(8 * size_of(config.out_type)),
          "output_bit_rate is ", config.output_bit_rate, "; quantized output is not supported");
  const std::size_t stride =
      config.input_stride == -1 ? 0 : to_size(config.input_stride, "input_stride");
  LookupSpec spec{
      .rules = {.row = checked_geometry(
                    {.dim = to_size(config.block_size, "block_size"),
                     .format = row_format(config.bit_rate, config.is_n_bit, config.is_bf16_in),
                     .layout = row_layout(config.scale_bias_last),
                     .row_stride = checked_product(stride, element_bytes, "input_stride")}),
                .mode = config.normalize_by_lengths ? Pooling::mean : Pooling::sum,
                .output = {config.out_type},
                .prunes_minus_one = !config.scale_bias_last,
                .has_row_map = config.is_row_wise_sparse,
                .order = ref::SumOrder::fbgemm},
      .index_type = config.index_type,
      .bounds_are_lengths = !config.use_offsets};
  if (config.no_bag) spec.rules.mode = Pooling::none;
  if (config.has_weight) {
    spec.weights = config.is_weight_positional && !config.no_bag ? WeightFormat::positional
                                                                 : WeightFormat::per_lookup;
  }
  return spec;
}

/// A kernel for each Residence, since the table's size is known only at the call.
std::array<LookupKernelPtr, 3> make_kernels(Backend backend, LookupSpec spec, bool prefetches) {
  std::array<LookupKernelPtr, 3> kernels;
  for (const Residence residence : {Residence::l1, Residence::outer_cache, Residence::memory}) {
    if (prefetches)
      spec.lookahead = choose_lookahead(spec.rules.row, residence, kAssumedTableAddress);
    kernels[static_cast<std::size_t>(residence)] = engine_for(backend, spec);
  }
  return kernels;
}

/// The address of element 0 of an array of which `data` is element `first`.
template <class T>
const T* rebase(const T* data, std::uint64_t first, std::size_t element_size) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): element 0 may lie outside any object
  return reinterpret_cast<const T*>(reinterpret_cast<std::uintptr_t>(data) - first * element_size);
}

}  // namespace

class Kernels {
 public:
  Kernels(const Config& config, const LookupSpec& spec, Backend backend)
      : config_(config),
        spec_(spec),
        out_stride_(config.output_stride == -1 ? spec.rules.row.dim
                                               : to_size(config.output_stride, "output_stride")),
        kernels_(make_kernels(backend, spec, config.prefetch > 0)) {}

  void run(const Call& call) const {
    if (call.output_size == 0 && call.index_size == 0) return;
    const Lookups lookups = make_lookups(call);
    const Bags bags(lookups, spec_.rules.mode,
                    config_.use_offsets ? OffsetFormat::starts_and_end : OffsetFormat::lengths);
    LookupArgs args = make_args(call, lookups, bags.count());
    const Boundary from = bags.first();
    const Boundary to = bags.advance(from, bags.count());
    if (to.position == bags.index_count() && bags.are_in_order(from, to)) {
      if (bags.count() == 0) return;
      bags.select(from, to, args);
      const Residence residence = residence_of(args.table.index_limit * spec_.rules.row.stride);
      if (kernels_[static_cast<std::size_t>(residence)]->run(args) != kLookupFailed) return;
    }
    diagnose_coverage(bags, diagnose_table(spec_.rules, args.table, spec_.weights, lookups, bags,
                                           from, {1, bags.count(), bags.pooled()}));
  }

 private:
  // FBGEMM reads offsets only as differences, and its callers pass slices that do not start at 0.
  // The arrays are moved back, so that the offsets address them as they are.
  Lookups make_lookups(const Call& call) const {
    const std::size_t bags = to_size(call.output_size, "output_size");
    const std::size_t count = config_.no_bag ? bags : to_size(call.index_size, "index_size");
    const bool has_offsets = config_.use_offsets && !config_.no_bag;
    const IndexSpan offsets(call.offsets_or_lengths,
                            config_.no_bag ? 0 : bags + (has_offsets ? 1 : 0), config_.offset_type);
    require(!config_.no_bag || call.index_size >= call.output_size, "there are ", call.index_size,
            " indices for ", bags, " output rows");
    require_valid(offsets, "offsets_or_lengths");
    require_valid(IndexSpan(call.indices, count, config_.index_type), "indices");
    require(!config_.has_weight || call.weights != nullptr || count == 0, "weights is null");
    const std::size_t first =
        has_offsets
            ? to_size(ref::load_index(offsets.data(), offsets.type(), 0), "the first offset")
            : 0;
    require(first <= kMaxSize, "the first offset is too large: ", first);
    const bool per_lookup = spec_.weights == WeightFormat::per_lookup;
    return {{rebase(call.indices, first, size_of(config_.index_type)), first + count,
             config_.index_type},
            offsets,
            {rebase(call.weights, per_lookup ? first : 0, sizeof(float)), first + count}};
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
  std::array<LookupKernelPtr, 3> kernels_;
};

/// Generate has no way to fail, so bad parameters give a kernel that fails with the reason.
class Kernel {
 public:
  explicit Kernel(const Config& config)
      : kernels(guarded([&] {
          return Kernels(config, make_spec(config), backend_of(choose_isa(std::nullopt).isa));
        })) {}

  const Result<Kernels> kernels;
};

std::shared_ptr<const Kernel> generate(const Config& config) {
  auto kernel = guarded([&] { return std::make_shared<const Kernel>(config); });
  return kernel.ok() ? *std::move(kernel) : nullptr;
}

bool run(const Kernel* kernel, const Call& call) {
  const Status status = guarded([&] {
    if (kernel == nullptr) throw std::bad_alloc();
    if (!kernel->kernels.ok()) unwrap(kernel->kernels.status());
    kernel->kernels->run(call);
  });
  if (status.ok()) return true;
  thread_error = {status.code(), {}};
  status.message().copy(thread_error.message.data(), thread_error.message.size() - 1);
  return false;
}

}  // namespace detail
}  // namespace quantjit::fbgemm
