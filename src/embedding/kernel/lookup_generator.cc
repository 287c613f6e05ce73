// The loops of a lookup kernel:
//
//     for each group of bags
//       for each slice of the row (embedding/kernel/slices.h)
//         for each bag of the group
//           pool the slice (embedding/kernel/bag_pooler.h)
//
// A group is one long bag or several short ones. The first pass over a group is the one that meets
// new pages, and the processor can look up several at once only if their prefetches are close
// together. Taking all slices of one short bag before the next would put them too far apart.
#include "embedding/kernel/lookup_generator.h"

#include "embedding/kernel/bag_pooler.h"

namespace quantjit::jit {
namespace {

constexpr std::size_t kGroupLookups = 16;
/// A call of at most this many lookups has prefetched a good part of its rows before it starts.
constexpr std::size_t kShortCall = 96;

class LookupGenerator {
 public:
  LookupGenerator(Emitter& e, const LookupSpec& spec)
      : e_(e),
        spec_(spec),
        rules_(spec.rules),
        decoders_(e, rules_.row),
        runs_(plan_slices(spec, e.lanes(), BagPooler::max_vectors(e, rules_))),
        failed_(e.label()),
        rows_(e, spec, runs_, failed_),
        position_(rows_.position()),
        bag_{e.gp(), e.gp(e.arg(offsetof(Args, out))), {}},
        bounds_(e.gp(e.arg(offsetof(Args, bounds)))),
        call_end_(e.hoist(e.arg(offsetof(Args, end)))),
        last_bound_(e.local()),
        group_end_(e.local()) {}

  Code generate() {
    if (spec_.weights) {
      bag_.weights = e_.gp(e_.arg(offsetof(Args, weights)));
      e_.sub(*bag_.weights, sizeof(float));
    }
    set_local(last_bound_, bounds_, e_.arg(offsetof(Args, bounds_bytes)));
    if (has_slices()) {
      for_each_group();
    } else {
      run_pass(runs_[0]);
    }
    e_.ret(rows_.skipped());
    e_.bind(failed_);
    e_.ret(kLookupFailed);
    return e_.finish();
  }

 private:
  using Args = LookupArgs;

  bool has_slices() const { return runs_.size() > 1; }
  bool is_pooled() const { return rules_.mode != Pooling::none; }

  /// A group ends with the bag that reaches this many lookups. Pages matter only for scattered rows
  /// in memory, and not in a short call.
  Mem choose_group_lookups() {
    const Mem lookups = e_.local();
    const Label chosen = e_.label();
    set_local(lookups, 1, 0);
    if (spec_.lookahead.waits_for_memory) {
      e_.address(rows_.scratch(), at(position_) + kShortCall);
      e_.jump_if(rows_.scratch(), Cond::above_equal, call_end_, chosen);
    }
    if (spec_.index_type) set_local(lookups, kGroupLookups, 0);
    e_.bind(chosen);
    return lookups;
  }

  void set_local(Mem slot, Operand a, Operand b) {
    e_.mov(rows_.scratch(), a);
    e_.add(rows_.scratch(), b);
    e_.store(slot, rows_.scratch());
  }

  /// Where a group starts, so that each pass can start there again.
  struct GroupStart {
    Mem position;
    Mem bounds;
    Mem out;
  };

  void for_each_group() {
    const GroupStart start{e_.local(), e_.local(), e_.local()};
    const Mem group_lookups = choose_group_lookups();
    const Label top = e_.label();
    e_.bind(top);
    e_.store(start.position, position_);
    e_.store(start.bounds, bounds_);
    e_.store(start.out, bag_.out);
    set_local(group_end_, position_, group_lookups);
    std::ptrdiff_t column = 0;
    for (const SliceRun& run : runs_) column = run_passes(run, start, column);
    e_.sub(bag_.out, column * out_size());
    if (is_pooled()) {
      e_.jump_if(bounds_, Cond::below_equal, last_bound_, top);
    } else {
      e_.jump_if(position_, Cond::below, call_end_, top);
    }
  }

  std::ptrdiff_t out_size() const {
    return static_cast<std::ptrdiff_t>(size_of(rules_.output.type));
  }

  /// `start.out` points at `column` of the group's first output row. Returns where it is left.
  std::ptrdiff_t run_passes(const SliceRun& run, const GroupStart& start, std::ptrdiff_t column) {
    const Emitter::Scope scope(e_);
    const Mem passes_left = e_.local();
    const Label top = e_.label();
    const auto first = static_cast<std::ptrdiff_t>(run.first_column);
    set_local(start.out, start.out, (first - run.column_step - column) * out_size());
    if (run.passes > 1) set_local(passes_left, run.passes, 0);
    rows_.start_run(run);
    e_.bind(top);
    rows_.rewind(start.position);
    e_.mov(bounds_, start.bounds);
    e_.mov(bag_.out, start.out);
    if (run.column_step != 0) {
      e_.add(bag_.out, run.column_step * out_size());
      e_.store(start.out, bag_.out);
    }
    run_pass(run);
    if (run.passes > 1) {
      rows_.next_pass(run);
      set_local(passes_left, passes_left, -1);
      e_.jump_if(rows_.scratch(), Cond::not_equal, 0, top);
    }
    return first + static_cast<std::ptrdiff_t>(run.passes - 1) * run.column_step;
  }

  void run_pass(const SliceRun& run) {
    BagPooler pooler(e_, rules_, decoders_, rows_, bag_, run);
    if (is_pooled()) {
      for_each_bag(pooler);
    } else {
      for_each_lookup(pooler);
    }
  }

  void for_each_lookup(BagPooler& pooler) {
    const Label top = e_.label();
    const Label done = e_.label();
    e_.mov(bag_.end, call_end_);
    if (has_slices()) e_.apply(IntOp::min, bag_.end, group_end_);
    e_.jump_if(position_, Cond::above_equal, bag_.end, done);
    e_.bind(top);
    pooler.pool_one_lookup();
    e_.add(bag_.out, e_.arg(offsetof(Args, out_stride_bytes)));
    e_.jump_if(position_, Cond::below, bag_.end, top);
    e_.bind(done);
  }

  // The last bag has no bound of its own; it ends with the call. Taking it moves `bounds_` past
  // `last_bound_`, which ends the loop.
  void for_each_bag(BagPooler& pooler) {
    const Label top = e_.label();
    const Label has_end = e_.label();
    const Label general = e_.label();
    const Label last = e_.label();
    const Label done = e_.label();
    const auto go_to_next_bag = [&] {
      e_.add(bag_.out, e_.arg(offsetof(Args, out_stride_bytes)));
      if (has_slices()) e_.jump_if(position_, Cond::above_equal, group_end_, done);
      e_.jump_if(bounds_, Cond::below, last_bound_, top);
    };
    e_.jump_if(bounds_, Cond::equal, last_bound_, last);
    e_.bind(top);
    read_bag_end();
    e_.bind(has_end);
    if (spec_.weights == WeightFormat::positional) rebase_weights();
    e_.address(rows_.scratch(), at(position_) + 1);
    e_.jump_if(rows_.scratch(), Cond::not_equal, bag_.end, general);
    pooler.pool_one_lookup();
    go_to_next_bag();
    e_.jump(last);

    e_.bind(general);
    e_.jump_if(bag_.end, Cond::below, position_, failed_);
    pooler.pool_bag();
    go_to_next_bag();

    e_.bind(last);
    e_.jump_if(bounds_, Cond::above, last_bound_, done);
    e_.mov(bag_.end, call_end_);
    e_.add(bounds_, 1);
    e_.jump(has_end);
    e_.bind(done);
  }

  // The width of a bound is tested at run time: one predictable branch per bag halves the number
  // of kernels in a plan. Most callers give the offsets and the indices the same type.
  void read_bag_end() {
    const IndexType usual = *spec_.index_type;
    const IndexType other = usual == IndexType::int32 ? IndexType::int64 : IndexType::int32;
    const auto read = [this](IndexType type) {
      e_.load(bag_.end, at(bounds_), type);
      e_.add(bounds_, size_of(type));
    };
    const Label loaded = e_.label();
    e_.mov(bag_.end, e_.arg(offsetof(Args, bound_size)));
    e_.jump_if(bag_.end, Cond::not_equal, size_of(usual),
               e_.out_of_line([this, read, other, loaded] {
                 read(other);
                 e_.jump(loaded);
               }));
    read(usual);
    e_.bind(loaded);
    if (spec_.bounds_are_lengths) e_.add(bag_.end, position_);
    e_.jump_if(bag_.end, Cond::above, call_end_, failed_);
  }

  /// Makes the bag's first position address the first weight.
  void rebase_weights() {
    const Gp weights = *bag_.weights;
    e_.mov(weights, bag_.end);
    e_.sub(weights, position_);
    e_.jump_if(weights, Cond::above, e_.arg(offsetof(Args, weight_count)), failed_);
    e_.address(weights, at(position_) + 1);
    e_.apply(IntOp::mul, weights, -std::int64_t{sizeof(float)});
    e_.add(weights, e_.arg(offsetof(Args, weights)));
  }

  Emitter& e_;
  const LookupSpec& spec_;
  const ref::PoolingRules& rules_;
  Decoders decoders_;
  std::vector<SliceRun> runs_;
  Label failed_;
  RowWalker rows_;
  Gp position_;
  BagRegisters bag_;
  Gp bounds_;
  Operand call_end_;
  Mem last_bound_;
  Mem group_end_;
};

}  // namespace

KernelPtr lookup_kernel(Isa isa, const LookupSpec& spec) {
  return get_kernel<LookupGenerator>(facts_of(isa).base, "lookup", spec);
}

}  // namespace quantjit::jit
