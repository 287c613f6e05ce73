// The lookup kernels. args.h shows how the work is divided.
#pragma once

#include "embedding/cuda/long_bags.cuh"
#include "embedding/cuda/short_bags.cuh"
#include "embedding/cuda/single_bags.cuh"

namespace quantjit::gpu {

/// Each team pools one bag, from row `first_row` of the batch on.
template <class Rows>
QJ_INLINE void pool_bags(const Job& job, U64 first_row) {
  const LookupArgs& args = job.args;
  const U64 first = job.table.number * args.request.batch + first_row;
  const bool has_bag = first_row + Rows::team() < args.request.batch;
  Bag bag = stated_bag(args, first + (has_bag ? Rows::team() : 0));
  if (args.are_lengths) {
    const U64 before = sum_lengths_before(args, first);
    bag = moved(bag, before + team_sum_lengths<Rows::kTeam>(args, first, bag.number));
  }
  bag = has_bag ? checked_bag(args, bag) : Bag{};

  const bool is_long = bag.end - bag.begin > args.longest_short_bag;
  const ShortBag<Rows> pooled(job, bag, is_long ? 0 : static_cast<U32>(bag.end - bag.begin));
  if (has_bag && !is_long) pooled.store();
  if (any_in_block(is_long)) LongBags<Rows>::pool(job, is_long ? bag : Bag{});
}

/// The general path, for a block that expected only bags of one and found others. That is rare, so
/// it is kept out of the kernel's body.
template <class Rows>
QJ_NOINLINE void pool_in_turns(Job job, U64 first_row, U32 count) {
  QJ_NO_UNROLL
  for (U32 done = 0; done < count; done += Rows::kTeams) {
    pool_bags<Rows>(job, first_row + done);
    sync_block();
  }
}

/// Bags of one have a kernel of their own, since their code would slow the others down.
template <U32 kBagsPerTeam, class Rows>
QJ_INLINE void pool_part(const LookupArgs& args, const LookupTable& table, U32 strip, U32 part) {
  constexpr U32 kPartsPerSlice = kStripBags / Rows::kTeams;
  const Job job{args, table, part / kPartsPerSlice};
  if constexpr (kBagsPerTeam == 1) {
    if (args.phase != LookupPhase::bags)
      return LongBags<Rows>::resume(job, &args.workspace->slots[block_index()]);
  }
  const U64 batch = args.request.batch;
  const U64 first_row =
      (U64{strip} * kStripBags + U64{part % kPartsPerSlice} * Rows::kTeams) * kBagsPerTeam;
  if (first_row >= batch) return;
  if constexpr (kBagsPerTeam == 1) {
    pool_bags<Rows>(job, first_row);
  } else {
    const auto count = static_cast<U32>(least<U64>(batch - first_row, kBagsPerTeam * Rows::kTeams));
    if (!pool_singles<Rows>(job, table.number * batch + first_row, count))
      pool_in_turns<Rows>(job, first_row, count);
  }
}

/// Calls `work(strip, part)` for this block's share of the launch, if it has one.
template <class Work>
QJ_INLINE void find_work(const LookupArgs& args, U32 parts, const Work& work) {
  const bool is_first = block_index() == 0 && thread_index() == 0;
  U32 part = block_index() % parts;
  if (args.phase == LookupPhase::bags) {
    if (is_first) check_first_offset(args);
  } else {
    const RunTask& task = args.workspace->slots[block_index()].task;
    if (is_first) args.workspace->slots_taken = 0;
    if (task.bag.end == 0) return;
    part = task.part;
  }
  work(block_index() / parts, part);
  if (args.phase != LookupPhase::totals) return;
  sync_block();
  args.workspace->slots[block_index()].task.bag.end = 0;
}

template <U32 kBagsPerTeam, class Spec>
QJ_INLINE void look_up(const LookupArgs& args) {
  find_work(args, Spec::kParts, [&](U32 strip, U32 part) {
    pool_part<kBagsPerTeam, Rows<Spec>>(args, args.only_table, strip, part);
  });
}

/// There is a Spec for each kind of rows among the tables.
template <U32 kBagsPerTeam, class... Specs>
QJ_INLINE void look_up_in_many(const LookupArgs& args) {
  find_work(args, args.part_count, [&](U32 strip, U32 number) {
    auto& part = shared_memory<LookupHeader>().part;
    if (thread_index() < sizeof(part) / 4)
      at<U32>(&part, sizeof(U32) * thread_index()) =
          at<U32>(args.parts + number, sizeof(U32) * thread_index());
    sync_block();
    U32 kind = 0;
    ((kind++ == part.kind ? pool_part<kBagsPerTeam, Rows<Specs>>(args, part.table, strip, part.part)
                          : void()),
     ...);
  });
}

}  // namespace quantjit::gpu
