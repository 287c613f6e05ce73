// Bags that would keep one team busy long after the others have finished.
//
// A whole block pools such a bag. All its teams fetch rows into the shared memory at once, and each
// thread then takes a few columns through them in order.
//
// The reference starts its sums afresh at each carry, so the runs between carries are independent:
//
//     places   0 ... | 512 without a row | first live row and 512 more | 512 more | 512 more | ...
//     runs      -2   |        -1         |              0              |    1     |    2     |
//
// A "live" row is a lookup that is neither padding, pruned nor bad, and a "place" is a position
// within the bag. A huge bag's runs may be put off. A second launch gives each a block, and a third
// adds up their sums in order.
#pragma once

#include "embedding/cuda/entries.cuh"

namespace quantjit::gpu {

/// The place of the bag's first live row, or its length. Each warp finds it for itself.
QJ_INLINE U64 first_live_place(const Job& job, const Bag& bag) {
  QJ_NO_UNROLL
  for (U64 start = bag.begin; start < bag.end; start += kWarpSize) {
    const U64 position = start + lane_index();
    const U32 live =
        ballot(position < bag.end &&
               resolve(job.table, integer_at(job.args.indices, position)).kind == Lookup::live);
    if (live != 0) return start - bag.begin + count_bits((live & (0 - live)) - 1);
  }
  return bag.end - bag.begin;
}

/// Bad offsets can make every other bag span all the indices, which would keep the GPU busy for
/// minutes. So a block first looks at as many of the offsets before a bag as the bag is long. If
/// one is out of order, an earlier bag has failed the call, and this one need not be pooled.
QJ_INLINE bool follows_bad_offset(const LookupArgs& args, const Bag& bag) {
  const U64 limit = args.are_lengths ? args.indices.count : bag.begin;
  const U64 reach = least(bag.number, bag.end - bag.begin);
  bool is_bad = false;
  for (U64 back = thread_index(); back < reach; back += kLookupThreads)
    is_bad |= static_cast<U64>(integer_at(args.offsets, bag.number - 1 - back)) > limit;
  return any_in_block(is_bad);
}

/// An upper bound on the bag's runs. It adds two, because the bag may start and end in the middle
/// of a run. Runs beyond the bag are empty.
QJ_INLINE U64 runs_of(const Bag& bag) { return (bag.end - bag.begin) / kCarryBlock + 2; }

/// Reserves a slot of the workspace for each of a huge bag's runs, and returns the first slot.
/// Returns kRunSlots if the bag must be pooled now instead.
QJ_INLINE U32 take_slots(const LookupArgs& args, const Bag& bag) {
  if (bag.end - bag.begin < kLeastHugeBag) return kRunSlots;
  if (args.has_huge_bags != nullptr) *args.has_huge_bags = 1;
  if (!args.may_put_off) return kRunSlots;
  const U64 runs = runs_of(bag);
  const U64 first = runs > kRunSlots ? kRunSlots : atomic_add(&args.workspace->slots_taken, runs);
  return first + runs > kRunSlots ? kRunSlots : static_cast<U32>(first);
}

/// The whole warp calls this. It returns whether the team's bag has been put off.
template <U32 kTeam>
QJ_INLINE bool put_off(const LookupArgs& args, const Bag& bag) {
  const U32 member = lane_index() % kTeam;
  const U32 first = shuffle(member == 0 ? take_slots(args, bag) : 0, lane_index() - member);
  if (first == kRunSlots) return false;
  RunSlot* slots = &args.workspace->slots[first];
  const U32 part = block_index() % args.part_count;
  QJ_NO_UNROLL
  for (U32 run = member; run < runs_of(bag); run += kTeam) slots[run].task = {bag, part, run};
  return true;
}

/// A block's sums over one run.
template <class Rows>
class BlockRun {
 public:
  static constexpr U32 kWidth = Rows::kTeam * Rows::kValues;
  static constexpr U32 kOwnColumns = greatest(kWidth / kLookupThreads, 2U);
  using Values = Array<float, kOwnColumns>;

  /// `number` is the run's, as in the diagram.
  QJ_INLINE BlockRun(const Job& job, const Bag& bag, I64 number, U64 start, U32 count)
      : job_(job), has_first_row_(number == 0), next_fold_(kBiasBlock + (number == 0 ? 1 : 0)) {
    Entry own = load_entry(job.args, bag, start + thread_index(), thread_index() < count);
    QJ_NO_UNROLL
    for (U32 done = 0; done < count; done += kLookupThreads) {
      const U32 place = done + thread_index();
      paddings += resolve_entry<Rows>(job, bag, own, start + place, place < count);
      shared().entries[thread_index()] = own;
      own =
          load_entry(job.args, bag, start + place + kLookupThreads, place + kLookupThreads < count);
      sync_block();
      QJ_NO_UNROLL
      for (U32 first = 0; first < least(count - done, kLookupThreads); first += kRows)
        take_rows(&shared().entries[first], done + first);
    }
    fold_biases();
  }

  Values sums = filled<float, kOwnColumns>(Rows::nothing());
  U32 paddings = 0;  ///< The padding indices that this thread has seen.

 private:
  static constexpr U32 kRows = kLookupThreads / Rows::kTeam * Rows::kInFlight;

  static constexpr U32 kOwnWords = pieces(kOwnColumns * Rows::kBits, 32);

  /// The rows pass through the shared memory in two halves. A larger buffer would leave less room
  /// for the L1 cache, which uses the same storage.
  struct Shared {
    Array<Entry, kLookupThreads> entries;
    Array<Array<typename Rows::Piece, Rows::kTeam>, kRows / 2> rows;
  };
  QJ_INLINE static Shared& shared() { return after_header<Shared>(); }

  QJ_INLINE void take_rows(Entry* entries, U32 place) {
    const U32 own = Rows::team() * Rows::kInFlight;
    const auto pieces = fetch_round<Rows>(job_, entries + own);
    QJ_NO_UNROLL
    for (U32 half = 0; half < kRows; half += kRows / 2) {
      QJ_UNROLL
      for (U32 i = 0; i < Rows::kInFlight; ++i) {
        if (own - half < kRows / 2) shared().rows[own - half + i][Rows::member()] = pieces[i];
      }
      sync_block();
      QJ_NO_UNROLL
      for (U32 row = 0; thread_index() * kOwnColumns < kWidth && row < kRows / 2; row += 8)
        take_eight_rows(entries + half + row, row, place + half + row);
      sync_block();
    }
  }

  /// The bag's first row and the folds of the biases can fall only on the first two of the eight.
  QJ_INLINE void take_eight_rows(const Entry* entries, U32 row, U32 place) {
    const U32 bit = thread_index() * kOwnColumns * Rows::kBits;
    Array<typename Rows::Piece, 8> pieces{};
    Array<Terms, 8> terms;
    QJ_UNROLL
    for (U32 i = 0; i < 8; ++i) {
      terms[i] = {entries[i].scale, entries[i].bias};
      QJ_UNROLL
      for (U32 word = 0; word < kOwnWords; ++word)
        pieces[i][word] = at<U32>(&shared().rows[row + i], 4 * (bit / 32 + word)) >> bit % 32;
    }
    if (Rows::kSumsBiases && has_first_row_ && place == 0) {
      sums = filled<float, kOwnColumns>(terms[0].bias);
      terms[0].bias = -0.0F;
    }
    QJ_UNROLL
    for (U32 i = 0; i < 8; ++i) {
      if (i < 2 && place + i == next_fold_) fold_biases();
      biases_ += terms[i].bias;
      Rows::take(sums, pieces[i], terms[i]);
    }
  }

  QJ_INLINE void fold_biases() {
    next_fold_ += kBiasBlock;
    Rows::fold(sums, biases_);
  }

  const Job& job_;
  bool has_first_row_;
  U32 next_fold_;
  float biases_ = -0.0F;
};

/// The whole block calls each of the public functions.
template <class Rows>
class LongBags {
 public:
  /// Pools the long bags of all teams in turn. `own` is this team's bag if it is long, or empty.
  QJ_NOINLINE static void pool(Job job, Bag own) {
    auto& bags = shared_memory<LookupHeader>().long_bags;
    if (put_off<Rows::kTeam>(job.args, own)) own = {};
    if (Rows::member() == 0) bags[Rows::team()] = own;
    sync_block();
    QJ_NO_UNROLL
    for (U32 team = 0; team < kLookupThreads / Rows::kTeam; ++team) {
      if (bags[team].end != 0 && !follows_bad_offset(job.args, bags[team]))
        pool_runs(job, bags[team], nullptr);
    }
  }

  /// Does a slot's part of the second or the third launch.
  QJ_INLINE static void resume(Job job, RunSlot* slot) {
    if (job.args.phase == LookupPhase::runs || slot->task.run == 0)
      pool_runs(job, slot->task.bag, slot);
  }

 private:
  using Run = BlockRun<Rows>;
  using Values = typename Run::Values;

  struct Totals {
    QJ_INLINE void add(const Values& more, U64 more_paddings) {
      QJ_UNROLL
      for (U32 i = 0; i < Run::kOwnColumns; ++i)
        sums[i] = Rows::kTakesMax ? maximum(sums[i], more[i]) : sums[i] + more[i];
      paddings += more_paddings;
    }

    Values sums = filled<float, Run::kOwnColumns>(Rows::nothing());
    U64 paddings = 0;
  };

  QJ_INLINE static Values& own_sums(RunSlot& slot) {
    return at<Values>(&slot.sums, sizeof(Values) * thread_index());
  }

  /// Adds up the slots' sums in order. It loads a round of slots first, so that the loads overlap.
  QJ_INLINE static Totals added(RunSlot* slots, U32 count) {
    constexpr U32 kRound = 32 / Run::kOwnColumns;
    Totals totals;
    QJ_NO_UNROLL
    for (U32 first = 0; first < count; first += kRound) {
      Array<Values, kRound> sums;
      QJ_UNROLL
      for (U32 i = 0; i < kRound; ++i) sums[i] = own_sums(slots[least(first + i, count - 1)]);
      QJ_UNROLL
      for (U32 i = 0; i < kRound; ++i) {
        if (first + i < count) totals.add(sums[i], 0);
      }
    }
    QJ_NO_UNROLL
    for (U32 i = thread_index(); i < count; i += kLookupThreads)
      totals.paddings += slots[i].paddings;
    totals.paddings = reduce_block<kLookupThreads>(totals.paddings, Sum());
    return totals;
  }

  /// Pools the runs from `begin` to `end`, counted from 0.
  QJ_INLINE static Totals pooled(const Job& job, const Bag& bag, U64 first_live, U64 begin,
                                 U64 end) {
    const auto first = static_cast<I64>(first_live);
    const auto start_of = [&](I64 run) {
      const I64 start = greatest<I64>(0, first + run * kCarryBlock + (run > 0 ? 1 : 0));
      return least(static_cast<U64>(start), bag.end - bag.begin);
    };
    Totals totals;
    QJ_NO_UNROLL
    for (U64 i = begin; i < end; ++i) {
      const I64 number = static_cast<I64>(i) - pieces(first, kCarryBlock);
      const Run run(job, bag, number, start_of(number),
                    static_cast<U32>(start_of(number + 1) - start_of(number)));
      totals.add(run.sums, run.paddings);
    }
    if (job.table.has_padding)
      totals.paddings = reduce_block<kLookupThreads>(totals.paddings, Sum());
    return totals;
  }

  QJ_NOINLINE static void pool_runs(Job job, Bag bag, RunSlot* slot) {
    const U64 first_live = first_live_place(job, bag);
    const LookupPhase phase = job.args.phase;
    Totals totals;
    if (phase == LookupPhase::totals) {
      totals = added(slot, static_cast<U32>(runs_of(bag)));
    } else {
      const U64 begin = slot != nullptr ? slot->task.run : 0;
      totals = pooled(job, bag, first_live, begin, slot != nullptr ? begin + 1 : runs_of(bag));
    }
    const U32 column = thread_index() * Run::kOwnColumns;
    if (phase == LookupPhase::runs) {
      own_sums(*slot) = totals.sums;
      if (column == 0) slot->paddings = totals.paddings;
    } else if (column < Run::kWidth) {
      store_bag<Rows>(job, bag, job.slice * Run::kWidth + column, totals.sums,
                      first_live == bag.end - bag.begin, totals.paddings);
    }
  }
};

}  // namespace quantjit::gpu
