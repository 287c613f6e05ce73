#include "embedding/lookup_call.h"

#include <array>
#include <atomic>

#include "checks.h"
#include "cpu_facts.h"
#include "embedding/bags.h"
#include "embedding/diagnose.h"
#include "parallel.h"

namespace quantjit {
namespace {

// Work is measured in bytes moved. A task of this many takes some 5 to 15 microseconds, which is
// long beside handing it over and refilling the prefetch queue.
constexpr std::uint64_t kTaskCost = std::uint64_t{192} << 10;
constexpr std::uint64_t kLeastSplitCost = 4 * kTaskCost;
constexpr std::size_t kMaxTasks = 128;
// In lookups: about what the memory system works on at once.
constexpr std::uint64_t kCrossTableWindow = 64;

Bags checked_bags(const EmbeddingBagOptions& options, const Lookups& lookups) {
  require_enum(lookups.indices.type(), IndexType::int64, "the index type");
  require_enum(lookups.offsets.type(), IndexType::int64, "the offset type");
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

class LookupCall {
 public:
  LookupCall(std::span<const PlacedTable> tables, const Lookups& lookups, FloatSpan out,
             std::size_t out_stride)
      : tables_(tables),
        lookups_(lookups),
        bags_(checked_bags(tables[0].plan->options(), lookups)),
        batch_(tables.size() == 1 ? bags_.count() : bags_.count() / tables.size()),
        out_(out) {
    require(batch_ * tables.size() == bags_.count(), "there are ", bags_.count(),
            " bags, which is no multiple of the ", tables.size(), " tables");
    require_type(out.type(), tables[0].plan->options().output.type, "the output");
    const std::size_t width = tables.back().column + tables.back().plan->dim();
    out_stride_ = out_stride == 0 ? width : out_stride;
    const std::size_t extent = matrix_extent(batch_, width, out_stride_, "the output");
    require_size(out, extent, "the output");
    check_inputs_against({out.data(), extent * size_of(out.type())});
  }

  /// Returns the number of bad indices skipped.
  std::uint64_t run(Executor* executor) const {
    const auto first = static_cast<std::int64_t>(bags_.first().position);
    require(first == 0, "bag 0: the first offset is ", first, ", not 0");
    const std::uint64_t cost = executor == nullptr ? 0 : total_cost();
    const std::uint64_t outcome =
        cost < kLeastSplitCost ? run_bags({0, 0}, bags_.count()) : run_split(executor, cost);
    if (outcome == ref::kLookupFailed) diagnose();
    return outcome;
  }

 private:
  void check_inputs_against(ByteRange written) const {
    require_apart(written, lookups_.indices, "the indices");
    require_apart(written, lookups_.offsets, "the offsets");
    require_apart(written, lookups_.weights, "the weights");
    for (const PlacedTable& table : tables_) {
      require_apart(written, table.plan->table().packed(), "a table");
      require_apart(written, table.plan->options().row_map, "a row map");
      require(lookups_.weights.empty() || table.plan->options().mode != Pooling::max,
              "weights were given, but max pooling takes none");
    }
  }

  /// Runs the bags between two cuts in one table.
  std::uint64_t run_in_table(std::size_t table, Cut from, Cut to) const {
    const TablePlan& plan = *tables_[table].plan;
    const std::size_t size = size_of(out_.type());
    const std::size_t first = (from.bag - table * batch_) * out_stride_ + tables_[table].column;
    ref::EmbeddingArgs args = plan.table_args();
    args.indices = lookups_.indices.data();
    args.weights = lookups_.weights.data();
    args.weight_count = lookups_.weights.size();
    args.out = static_cast<char*>(out_.data()) + first * size;
    args.out_stride_bytes = out_stride_ * size;
    bags_.select(from, to, args);
    return plan.kernel(lookups_)(args);
  }

  /// A kernel cannot look ahead into the next table, so at small batches each would start by
  /// waiting for memory.
  /// This fetches the first rows of the tables that start from `ahead` up to position `limit`.
  Cut prefetch_next_tables(Cut ahead, std::uint64_t limit, std::size_t end) const {
    while (ahead.bag < end && ahead.position < limit) {
      const Cut to = bags_.advance(ahead, std::min(end, ahead.bag + batch_));
      if (!bags_.are_in_order(ahead, to)) break;
      tables_[ahead.bag / batch_].plan->prefetch_rows(
          lookups_.indices, ahead.position,
          std::min(to.position, ahead.position + kCrossTableWindow / 2));
      ahead = to;
    }
    return ahead;
  }

  /// Runs the bags from a cut up to `end`, through as many tables as they span.
  std::uint64_t run_bags(Cut from, std::size_t end) const {
    std::uint64_t skipped = 0;
    Cut ahead = from;
    for (std::size_t table = from.bag == 0 ? 0 : from.bag / batch_; from.bag < end; ++table) {
      const Cut to = bags_.advance(from, std::min(end, (table + 1) * batch_));
      if (!bags_.are_in_order(from, to)) return ref::kLookupFailed;
      ahead = prefetch_next_tables(ahead.bag > to.bag ? ahead : to,
                                   from.position + kCrossTableWindow, end);
      const std::uint64_t outcome = run_in_table(table, from, to);
      if (outcome == ref::kLookupFailed) return outcome;
      skipped += outcome;
      from = to;
    }
    const bool leaves_indices = end == bags_.count() && from.position != bags_.index_count();
    return leaves_indices ? ref::kLookupFailed : skipped;
  }

  std::uint64_t cost_between(std::size_t table, Cut from, Cut to) const {
    const ref::RowGeometry& row = tables_[table].plan->kernel(lookups_).shape().row;
    return (to.position - from.position) * (row.row_bytes + kCacheLine) +
           (to.bag - from.bag) * row.dim * size_of(out_.type());
  }

  /// Zero for bad offsets, which then fail on the calling thread.
  std::uint64_t total_cost() const {
    std::uint64_t cost = 0;
    Cut from{0, 0};
    for (std::size_t table = 0; table < tables_.size(); ++table) {
      const Cut to = bags_.advance(from, (table + 1) * batch_);
      if (!bags_.are_in_order(from, to)) return 0;
      cost += cost_between(table, from, to);
      from = to;
    }
    return cost;
  }

  /// Cuts the bags into runs of about `share` each, and returns how many; `cuts` gets their starts.
  /// A bag is never divided, so the bits do not depend on the cuts.
  std::size_t split(std::uint64_t share, std::span<Cut> cuts) const {
    // Longer steps make this pass cheap, and only blur the shares a little.
    const std::size_t step = 1 + bags_.count() / (8 * cuts.size());
    std::size_t count = 0;
    std::uint64_t cost = share;
    Cut from{0, 0};
    for (std::size_t table = 0; table < tables_.size(); ++table) {
      for (const std::size_t end = (table + 1) * batch_; from.bag < end;) {
        if (cost >= share && count < cuts.size()) {
          cuts[count++] = from;
          cost %= share;
        }
        const Cut to = bags_.advance(from, std::min(end, from.bag + step));
        cost += cost_between(table, from, to);
        from = to;
      }
    }
    return count;
  }

  std::uint64_t run_split(Executor* executor, std::uint64_t cost) const {
    std::array<Cut, kMaxTasks> cuts;  // NOLINT(*-member-init): `split` fills what is used
    const std::size_t wanted = std::min<std::uint64_t>(cost / kTaskCost, kMaxTasks);
    const std::size_t tasks = split(cost / wanted, std::span(cuts).first(wanted));
    std::atomic<std::uint64_t> skipped = 0;
    std::atomic<bool> failed = false;
    parallel_for(executor, tasks, [&](std::size_t i) {
      const std::uint64_t outcome =
          run_bags(cuts[i], i + 1 < tasks ? cuts[i + 1].bag : bags_.count());
      if (outcome == ref::kLookupFailed) {
        failed = true;
      } else if (outcome != 0) {
        skipped += outcome;
      }
    });
    return failed ? ref::kLookupFailed : skipped.load();
  }

  [[noreturn, gnu::cold]] void diagnose() const {
    Cut cut = bags_.first();
    for (std::size_t table = 0; table < tables_.size(); ++table) {
      const TablePlan& plan = *tables_[table].plan;
      cut = diagnose_table(plan.kernel(lookups_).shape(), plan.table_args(), lookups_, bags_, cut,
                           (table + 1) * batch_,
                           tables_.size() == 1 ? "" : concat("table ", table, ", "));
    }
    diagnose_coverage(bags_, cut);
  }

  std::span<const PlacedTable> tables_;
  const Lookups& lookups_;
  Bags bags_;
  std::size_t batch_;
  FloatSpan out_;
  std::size_t out_stride_;
};

}  // namespace

void run_lookups(std::span<const PlacedTable> tables, const Lookups& lookups, FloatSpan out,
                 const LookupRunOptions& options) {
  const std::uint64_t skipped =
      LookupCall(tables, lookups, out, options.out_stride).run(options.executor);
  if (options.skipped != nullptr) *options.skipped = skipped;
}

}  // namespace quantjit
