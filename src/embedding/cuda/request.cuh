// Reads a request's offsets and indices, trusts neither, and records what is wrong with them.
#pragma once

#include "cuda/reductions.cuh"
#include "embedding/cuda/args.h"
#include "rows/cuda/faults.cuh"

namespace quantjit::gpu {

/// Loads the integers at `first`, `first + kStep` and so on. The one at `first + i` is read only if
/// `place + i < end`, and is otherwise 0.
template <U32 kSpan, U32 kStep>
QJ_INLINE Array<I64, kSpan / kStep> integers_at(const Integers& integers, U64 first, U32 place,
                                                U32 end) {
  Array<I64, kSpan / kStep> values{};
  const auto load = [&](const auto* from) {
    QJ_UNROLL
    for (U32 i = 0; i < kSpan; i += kStep) {
      if (place + i < end) values[i / kStep] = read_only(from + first + i);
    }
  };
  if (integers.are_wide) {
    load(static_cast<const I64*>(integers.data));
  } else {
    load(static_cast<const int*>(integers.data));
  }
  return values;
}

/// The CPU finds faults in the order of their bags, and within a bag in this order.
enum FaultOrder : U32 { kFirstOffsetOrder, kBoundsOrder, kWeightsOrder, kFirstIndexOrder };

QJ_NOINLINE inline void record_fault(const LookupArgs& args, RequestFault fault, U64 order) {
  record_fault(args.faults, args.request, fault, order);
}

QJ_INLINE U64 block_sum(const Integers& integers, U64 begin, U64 end, U64 own = 0) {
  constexpr U32 kMostAtOnce = kLeastLengthRun;
  QJ_NO_UNROLL
  for (U64 first = begin; first < end; first += kMostAtOnce) {
    const auto values = integers_at<kMostAtOnce, kLookupThreads>(
        integers, first + thread_index(), thread_index(), static_cast<U32>(end - first));
    QJ_UNROLL
    for (U32 i = 0; i < kMostAtOnce / kLookupThreads; ++i) own += static_cast<U64>(values[i]);
  }
  return reduce_block<kLookupThreads>(own, Sum());
}

/// The kernel that runs first where there are many lengths.
inline void sum_length_runs(const LookupArgs& args) {
  const U64 begin = U64{block_index()} * args.run_length;
  const U64 sum =
      block_sum(args.offsets, begin, least(begin + args.run_length, args.offsets.count));
  if (thread_index() == 0) args.workspace->run_sums[block_index()] = sum;
}

/// Where a bag starts, if the request gives lengths. The whole block calls this with the same bag.
QJ_INLINE U64 sum_lengths_before(const LookupArgs& args, U64 bag) {
  const U32 runs = args.run_length == 0 ? 0 : static_cast<U32>(bag) / args.run_length;
  U64 own = 0;
  QJ_NO_UNROLL
  for (U32 run = thread_index(); run < runs; run += kLookupThreads)
    own += args.workspace->run_sums[run];
  return block_sum(args.offsets, U64{runs} * args.run_length, bag, own);
}

QJ_INLINE void check_first_offset(const LookupArgs& args) {
  const bool is_stated = args.request.is_pooled && !args.are_lengths && args.offsets.count != 0;
  if (const I64 first = is_stated ? integer_at(args.offsets, 0) : 0; first != 0)
    record_fault(args, {RequestFault::first_offset, first, 0, 0, 0}, kFirstOffsetOrder);
  if (args.request.batch == 0 && args.indices.count != 0)
    record_fault(args, {RequestFault::coverage, 0, 0, args.indices.count, 0}, kBoundsOrder);
}

/// The unchecked bounds. With lengths they start at 0, until they are `moved`.
QJ_INLINE Bag stated_bag(const LookupArgs& args, U64 number) {
  if (!args.request.is_pooled) return {number, number, number + 1};
  const auto stated = static_cast<U64>(integer_at(args.offsets, number));
  if (args.are_lengths) return {number, 0, stated};
  const bool has_end = number + 1 < args.offsets.count;
  return {number, stated,
          has_end ? static_cast<U64>(integer_at(args.offsets, number + 1)) : args.indices.count};
}

QJ_INLINE Bag moved(Bag bag, U64 places) {
  return {bag.number, bag.begin + places, bag.end + places};
}

/// The sum of the lengths from bag `first` up to `end`. The whole warp calls this.
template <U32 kTeam>
QJ_INLINE U64 team_sum_lengths(const LookupArgs& args, U64 first, U64 end) {
  U64 sum = 0;
  QJ_NO_UNROLL
  for (U64 i = first + lane_index() % kTeam; i < end; i += kTeam)
    sum += static_cast<U64>(integer_at(args.offsets, i));
  return reduce_lanes<kTeam>(sum, Sum());
}

/// Returns the bag if it is sound, and otherwise an empty one.
QJ_INLINE Bag checked_bag(const LookupArgs& args, Bag bag) {
  const U64 count = args.indices.count;
  const auto length = static_cast<I64>(bag.end - bag.begin);
  const auto end = static_cast<I64>(bag.end);
  if (bag.begin > bag.end || bag.end > count) {
    const auto begin = static_cast<I64>(bag.begin);
    record_fault(args,
                 args.are_lengths
                     ? RequestFault{RequestFault::length, length, 0, count - bag.begin, bag.number}
                     : RequestFault{RequestFault::end_offset, end, begin, count, bag.number},
                 kBoundsOrder);
    return {bag.number, 0, 0};
  }
  if (bag.number + 1 == args.request.tables * args.request.batch && bag.end != count)
    record_fault(args, {RequestFault::coverage, end, 0, count, bag.number + 1}, kBoundsOrder);
  if (args.are_weights_positional && bag.end - bag.begin > args.weight_count) {
    record_fault(args, {RequestFault::few_weights, length, 0, args.weight_count, bag.number},
                 kWeightsOrder);
    return {bag.number, 0, 0};
  }
  return bag;
}

struct Lookup {
  enum Kind { live, padding, pruned, bad } kind;
  U64 row;
};

/// As `ref::resolve`. The GPU's copy of a row map was checked, and cannot change.
QJ_INLINE Lookup resolve(const LookupTable& table, I64 index) {
  const bool is_pruned = table.prunes_minus_one && index == -1;
  auto row = static_cast<U64>(index);
  if (table.reciprocal != 0 && !is_pruned) {
    row -= multiply_high(row, table.reciprocal) * table.index_limit;
    row = least(row, row - table.index_limit) + (index < 0 ? table.correction : 0);
    row = least(row, row - table.index_limit);
  }
  if (table.has_padding && row == static_cast<U64>(table.padding_idx)) return {Lookup::padding, 0};
  if (row >= table.index_limit) return {is_pruned ? Lookup::pruned : Lookup::bad, 0};
  if (table.row_map == nullptr) return {Lookup::live, row};
  const int mapped = read_only(table.row_map + row);
  return {mapped < 0 ? Lookup::pruned : Lookup::live, static_cast<U64>(mapped)};
}

/// `place` counts from the start of the bag.
QJ_NOINLINE inline void note_bad_index(const LookupArgs& args, const LookupTable& table, I64 index,
                                       U64 bag, U64 place) {
  if (!table.skips_bad_indices) {
    return record_fault(args, {RequestFault::index, index, 0, table.index_limit, bag},
                        kFirstIndexOrder + place);
  }
  if (args.skipped != nullptr) atomic_add(args.skipped, 1);
  if (args.skipped_per_table != nullptr) atomic_add(args.skipped_per_table + table.number, 1);
}

}  // namespace quantjit::gpu
