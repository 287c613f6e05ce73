#include "embedding/lookup_plan.h"

#include "embedding/diagnose.h"
#include "embedding/key_translator.h"

namespace quantjit {
namespace {

Bags checked_bags(const EmbeddingBagOptions& options, const Lookups& lookups) {
  require_enum(lookups.indices.type(), "the index type");
  require_enum(lookups.offsets.type(), "the offset type");
  require_valid(lookups.indices, "indices");
  require_valid(lookups.offsets, "offsets");
  require_valid(lookups.weights, "weights");
  if (options.mode == Pooling::none) {
    require(lookups.offsets.empty(), "offsets were given, but the pooling mode is none");
  } else if (options.offsets == OffsetFormat::starts_and_end) {
    require(!lookups.offsets.empty(), "offsets is empty, but must include the last offset");
  }
  require(lookups.weights.empty() || options.weights == WeightFormat::positional ||
              lookups.weights.size() == lookups.indices.size(),
          "there are ", lookups.weights.size(), " weights for ", lookups.indices.size(),
          " indices");
  return {lookups, options.mode, options.offsets};
}

}  // namespace

LookupPlan::LookupPlan(std::vector<const BagDesc*> tables,
                       std::unique_ptr<const LookupEngine> engine)
    : tables_(std::move(tables)), engine_(std::move(engine)) {
  for (const BagDesc* table : tables_) dim_ += table->rules.row.dim;
}

// A call may hold a single lookup, so its checks are inlined into one function.
[[gnu::flatten]] void LookupPlan::run(const Lookups& lookups, const FloatSpan& out,
                                      const LookupRunOptions& options) const {
  const Bags bags = checked_bags(tables_[0]->options, lookups);
  const LookupCall call = checked_call(lookups, bags, out, options);
  if (tables_[0]->options.device.is_cpu()) [[likely]] {
    run_on_cpu(call);
  } else {
    engine_->run(call);
  }
}

void LookupPlan::run_on_cpu(const LookupCall& call) const {
  const LookupRunOptions& options = call.options;
  require_stream_suits({}, options.stream);
  if (const auto first = static_cast<gpu::I64>(call.bags.first().position); first != 0)
    report_fault({gpu::RequestFault::first_offset, first, 0, 0, 0}, {});
  std::ranges::fill(options.skipped_per_table, 0);
  const std::uint64_t skipped = engine_->run(call);
  if (skipped == kLookupFailed) diagnose(call);
  if (options.skipped != nullptr) *options.skipped = skipped;
}

LookupCall LookupPlan::checked_call(const Lookups& lookups, const Bags& bags, const FloatSpan& out,
                                    const LookupRunOptions& options) const {
  const std::size_t batch = tables_.size() == 1 ? bags.count() : bags.count() / tables_.size();
  require(batch * tables_.size() == bags.count(), "there are ", bags.count(),
          " bags, which is no multiple of the ", tables_.size(), " tables");
  require_type(out.type(), tables_[0]->options.output.type, "the output");
  const std::size_t out_stride = options.out_stride == 0 ? dim_ : options.out_stride;
  const std::size_t extent = matrix_extent(batch, dim_, out_stride, "the output");
  require_size(out, extent, "the output");
  const ByteRange written(out.data(), extent * size_of(out.type()));
  check_inputs_against(written, lookups);
  if (!options.skipped_per_table.empty()) check_counts(options.skipped_per_table, written, lookups);
  return {lookups, bags, batch, out, out_stride, extent, options};
}

[[gnu::noinline]] void LookupPlan::check_counts(std::span<std::size_t> counts, ByteRange out,
                                                const Lookups& lookups) const {
  require(counts.size() == tables_.size(), "there are ", counts.size(),
          " counts of skipped indices for ", tables_.size(), " tables");
  require_valid(counts, "skipped_per_table");
  require_apart(out, counts, "skipped_per_table");
  check_inputs_against(counts, lookups);
}

void LookupPlan::check_inputs_against(ByteRange written, const Lookups& lookups) const {
  require_apart(written, lookups.indices, "the indices");
  require_apart(written, lookups.offsets, "the offsets");
  require_apart(written, lookups.weights, "the weights");
  for (const BagDesc* table : tables_) {
    require_apart(written, table->table.packed(), "a table");
    require_apart(written, table->options.row_map, "a row map");
    require(lookups.weights.empty() || table->options.mode != Pooling::max,
            "weights were given, but max pooling takes none");
  }
}

[[gnu::noinline]] void LookupPlan::diagnose(const LookupCall& call) const {
  const std::optional<WeightFormat> weights =
      call.lookups.weights.empty() ? std::nullopt : std::optional(tables_[0]->options.weights);
  Boundary next = call.bags.first();
  const gpu::RequestShape request{tables_.size(), call.batch, call.bags.pooled()};
  bool has_keys = false;
  for (const BagDesc* table : tables_) {
    const KeyRules rules(*table);
    std::optional<KeyTranslator> keys;
    ref::Table rows = table->rows;
    if (KeyedRows* keyed = KeyedRows::of(table->table))
      rows.keys = &keys.emplace(*keyed, rules, IndexSpan(), 0, 0);
    has_keys = has_keys || keys;
    next = diagnose_table(table->rules, rows, weights, call.lookups, call.bags, next, request);
  }
  if (has_keys && next.position == call.bags.index_count())
    fail(StatusCode::bad_index,
         "a key was unknown when it was looked up, and has been inserted since");
  diagnose_coverage(call.bags, next);
}

}  // namespace quantjit
