// Lookups on the CPU: divides a call's bags among the threads, and runs each table's kernel.
#include <array>
#include <atomic>
#include <vector>

#include "base/checks.h"
#include "base/cpu_facts.h"
#include "embedding/cpu_table.h"
#include "embedding/engine.h"
#include "threads/parallel.h"

namespace quantjit {
namespace {

// Work is measured in bytes moved. A task of this size takes some 5 to 25 microseconds, much longer
// than it takes to hand the task to a thread and to restart the prefetching.
constexpr std::uint64_t kTaskCost = std::uint64_t{192} << 10;
constexpr std::uint64_t kLeastSplitCost = 2 * kTaskCost;
constexpr std::uint64_t kLiveCost = 4 * kTaskCost;
constexpr std::size_t kMaxTasks = 128;
// How many lookups ahead to prefetch across tables: about as many as memory can serve at once.
constexpr std::uint64_t kCrossTableWindow = 64;

/// A table, and where its values start in a row of the output.
struct PlacedTable {
  CpuTable table;
  std::size_t column;
};

class CpuLookup {
 public:
  CpuLookup(std::span<const PlacedTable> tables, const LookupCall& call)
      : tables_(tables),
        call_(call),
        lookups_(call.lookups),
        bags_(call.bags),
        batch_(call.batch) {}

  std::uint64_t run() const {
    const std::uint64_t cost = call_.options.executor == nullptr ? 0 : total_cost();
    if (cost >= kLeastSplitCost) return run_split(cost);
    return tables_.size() == 1 && batch_ != 0 ? run_only_table() : run_bags({0, 0}, bags_.count());
  }

 private:
  /// Spares the commonest call the walk over tables.
  std::uint64_t run_only_table() const {
    const Boundary end = bags_.advance({0, 0}, batch_);
    return end.position == bags_.index_count() ? run_in_table(0, {0, 0}, end) : kLookupFailed;
  }

  /// Runs the bags between two boundaries in one table.
  std::uint64_t run_in_table(std::size_t table, Boundary from, Boundary to) const {
    const bool is_long =
        tables_[table].table.is_live() && cost_between(table, from, to) > kLiveCost;
    const std::uint64_t outcome =
        is_long ? run_in_pieces(table, from, to) : run_kernel(table, from, to);
    if (outcome != 0 && outcome != kLookupFailed && !call_.options.skipped_per_table.empty())
      std::atomic_ref(call_.options.skipped_per_table[table]) += outcome;
    return outcome;
  }

  /// An update waits for the kernels that are running, so in a live table each is kept short.
  [[gnu::noinline]] std::uint64_t run_in_pieces(std::size_t table, Boundary from,
                                                Boundary end) const {
    const std::size_t step =
        ceil_div(end.bag - from.bag, ceil_div(cost_between(table, from, end), kLiveCost));
    std::uint64_t skipped = 0;
    while (from.bag < end.bag) {
      const Boundary to = bags_.advance(from, std::min(end.bag, from.bag + step));
      const std::uint64_t outcome =
          bags_.are_in_order(from, to) ? run_kernel(table, from, to) : kLookupFailed;
      if (outcome == kLookupFailed) return outcome;
      skipped += outcome;
      from = to;
    }
    return skipped;
  }

  std::uint64_t run_kernel(std::size_t table, Boundary from, Boundary to) const {
    const CpuTable& cpu = tables_[table].table;
    const std::size_t size = size_of(call_.out.type());
    const std::size_t first =
        (from.bag - table * batch_) * call_.out_stride + tables_[table].column;
    LookupArgs args{.table = cpu.rows()};
    args.indices = lookups_.indices.data();
    args.weights = lookups_.weights.data();
    args.weight_count = lookups_.weights.size();
    args.out = static_cast<char*>(call_.out.data()) + first * size;
    args.out_stride_bytes = call_.out_stride * size;
    bags_.select(from, to, args);
    return cpu.run(lookups_, args);
  }

  /// A kernel cannot look ahead into the next table, so at small batches each would start by
  /// waiting for memory. This fetches the first rows of the tables that start from `ahead` up to
  /// position `limit`.
  Boundary prefetch_next_tables(Boundary ahead, std::uint64_t limit, std::size_t end) const {
    while (ahead.bag < end && ahead.position < limit) {
      const Boundary to = bags_.advance(ahead, std::min(end, ahead.bag + batch_));
      if (!bags_.are_in_order(ahead, to)) break;
      tables_[ahead.bag / batch_].table.prefetch_rows(
          lookups_.indices, ahead.position,
          std::min(to.position, ahead.position + kCrossTableWindow / 2));
      ahead = to;
    }
    return ahead;
  }

  /// Runs the bags from a boundary up to `end`, through as many tables as they span.
  [[gnu::noinline, gnu::flatten]] std::uint64_t run_bags(Boundary from, std::size_t end) const {
    std::uint64_t skipped = 0;
    Boundary ahead = from;
    for (std::size_t table = from.bag == 0 ? 0 : from.bag / batch_; from.bag < end; ++table) {
      const Boundary to = bags_.advance(from, std::min(end, (table + 1) * batch_));
      if (!bags_.are_in_order(from, to)) return kLookupFailed;
      ahead = prefetch_next_tables(ahead.bag > to.bag ? ahead : to,
                                   from.position + kCrossTableWindow, end);
      const std::uint64_t outcome = run_in_table(table, from, to);
      if (outcome == kLookupFailed) return outcome;
      skipped += outcome;
      from = to;
    }
    const bool leaves_indices = end == bags_.count() && from.position != bags_.index_count();
    return leaves_indices ? kLookupFailed : skipped;
  }

  std::uint64_t cost_between(std::size_t table, Boundary from, Boundary to) const {
    const ref::RowGeometry& row = tables_[table].table.row();
    return (to.position - from.position) * (row.row_bytes + kCacheLine) +
           (to.bag - from.bag) * row.dim * size_of(call_.out.type());
  }

  /// Zero for bad offsets, which then fail on the calling thread.
  std::uint64_t total_cost() const {
    std::uint64_t cost = 0;
    Boundary from{0, 0};
    for (std::size_t table = 0; table < tables_.size(); ++table) {
      const Boundary to = bags_.advance(from, (table + 1) * batch_);
      if (!bags_.are_in_order(from, to)) return 0;
      cost += cost_between(table, from, to);
      from = to;
    }
    return cost;
  }

  /// Cuts the bags into runs of about `share` each, and returns how many; `boundaries` gets their
  /// starts. A bag is never divided, so the bits do not depend on the boundaries.
  std::size_t split(std::uint64_t share, std::span<Boundary> boundaries) const {
    // Longer steps make this pass cheap, and only blur the shares a little.
    const std::size_t step = 1 + bags_.count() / (8 * boundaries.size());
    std::size_t count = 0;
    std::uint64_t cost = share;
    Boundary from{0, 0};
    for (std::size_t table = 0; table < tables_.size(); ++table) {
      for (const std::size_t end = (table + 1) * batch_; from.bag < end;) {
        if (cost >= share && count < boundaries.size()) {
          boundaries[count++] = from;
          cost %= share;
        }
        const Boundary to = bags_.advance(from, std::min(end, from.bag + step));
        cost += cost_between(table, from, to);
        from = to;
      }
    }
    return count;
  }

  [[gnu::noinline]] std::uint64_t run_split(std::uint64_t cost) const {
    std::array<Boundary, kMaxTasks>
        boundaries;  // NOLINT(*-member-init): `split` fills what is used
    const std::size_t wanted = std::min<std::uint64_t>(cost / kTaskCost, kMaxTasks);
    const std::size_t tasks = split(cost / wanted, std::span(boundaries).first(wanted));
    std::atomic<std::uint64_t> skipped = 0;
    std::atomic<bool> failed = false;
    parallel_for(call_.options.executor, tasks, [&](std::size_t i) {
      const std::uint64_t outcome =
          run_bags(boundaries[i], i + 1 < tasks ? boundaries[i + 1].bag : bags_.count());
      if (outcome == kLookupFailed) {
        failed = true;
      } else if (outcome != 0) {
        skipped += outcome;
      }
    });
    return failed ? kLookupFailed : skipped.load();
  }

  std::span<const PlacedTable> tables_;
  const LookupCall& call_;
  const Lookups& lookups_;
  const Bags& bags_;
  std::size_t batch_;
};

/// Each table may have kernels of a different back end, since all of them run on the CPU.
class CpuLookupEngine final : public LookupEngine {
 public:
  explicit CpuLookupEngine(std::vector<PlacedTable> tables) : tables_(std::move(tables)) {}

  [[gnu::flatten]] std::uint64_t run(const LookupCall& call) const override {
    return CpuLookup(tables_, call).run();
  }

  std::unique_ptr<const LookupEngine> join(
      std::span<const LookupEngine* const> parts) const override {
    std::vector<PlacedTable> tables;
    std::size_t column = 0;
    for (const LookupEngine* part : parts) {
      for (const PlacedTable& placed : dynamic_cast<const CpuLookupEngine&>(*part).tables_) {
        tables.push_back({placed.table, column});
        column += placed.table.row().dim;
      }
    }
    return std::make_unique<CpuLookupEngine>(std::move(tables));
  }

 private:
  std::vector<PlacedTable> tables_;
};

std::unique_ptr<const LookupEngine> cpu_lookup_engine(Backend backend, const BagDesc& desc) {
  return std::make_unique<CpuLookupEngine>(std::vector{PlacedTable{{backend, desc}, 0}});
}

}  // namespace

std::unique_ptr<const LookupEngine> make_engine(ReferenceBackend backend, const BagDesc& desc) {
  return cpu_lookup_engine(backend, desc);
}

std::unique_ptr<const LookupEngine> make_engine(JitBackend backend, const BagDesc& desc) {
  return cpu_lookup_engine(backend, desc);
}

}  // namespace quantjit
