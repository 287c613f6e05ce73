// The steps from an index to a row in registers, and from a bag's sums to the output.
//
// One thread resolves a lookup, and leaves an entry for it in the shared memory, so the work on an
// index is done only once. Adding -0 changes no float. So a sum of nothing is -0, and a lookup
// without a row reads a row of zeros with a scale and a bias of -0, which spares the loops any
// test.
#pragma once

#include "embedding/cuda/request.cuh"
#include "embedding/cuda/rows.cuh"

namespace quantjit::gpu {

/// What stays the same for a block, whichever bag it works on.
struct Job {
  const LookupArgs& args;
  const LookupTable& table;
  U32 slice;
};

template <class T>
QJ_INLINE T& after_header() {
  return at<T>(&shared_memory<LookupHeader>(), sizeof(LookupHeader));
}

template <class Rows>
QJ_INLINE Entry* team_chunk() {
  return &after_header<Entry>() + Rows::team() * kChunkLookups;
}

/// Until it is resolved, an entry holds the index, and the weight as its scale. Without weights
/// that is 1, which changes no term. `place` counts from the start of the bag.
QJ_INLINE Entry load_entry(const LookupArgs& args, const Bag& bag, U64 place, bool exists) {
  Entry entry{{0}, 1, -0.0F};
  if (!exists) return entry;
  entry.index = integer_at(args.indices, bag.begin + place);
  if (args.weights != nullptr)
    entry.scale = read_only(args.weights + (args.are_weights_positional ? 0 : bag.begin) + place);
  return entry;
}

/// Returns 1 for the padding index, and 0 for any other.
template <class Rows>
QJ_INLINE U32 resolve_entry(const Job& job, const Bag& bag, Entry& entry, U64 place, bool exists) {
  const Lookup lookup = exists ? resolve(job.table, entry.index) : Lookup{Lookup::pruned, 0};
  if (lookup.kind == Lookup::live) {
    entry.row = job.table.rows + lookup.row * Rows::kStride;
    return 0;
  }
  // All slices of a row see a bad index, but only one may count it.
  if (lookup.kind == Lookup::bad && job.slice == 0)
    note_bad_index(job.args, job.table, entry.index, bag.number, place);
  entry.row = job.table.zeros;
  entry.scale = -0.0F;
  entry.bias = Rows::nothing();
  return lookup.kind == Lookup::padding ? 1 : 0;
}

template <class Rows>
QJ_INLINE U32 lane_column(const Job& job) {
  return (job.slice * Rows::kTeam + Rows::member()) * Rows::kValues;
}

/// A team fetches the rows of a round of entries, each lane its own columns. One lane for each row
/// puts its terms into the entry, which the others may read after a barrier. The terms are fetched
/// together with the row: fetched earlier, the row has often left L2 again before it is used.
template <class Rows, U32 kCount = Rows::kInFlight>
QJ_INLINE Array<typename Rows::Piece, kCount> fetch_round(const Job& job, Entry* round) {
  const U32 column = Rows::readable_column(lane_column<Rows>(job));
  Array<typename Rows::Piece, kCount> pieces;
  QJ_UNROLL
  for (U32 i = 0; i < kCount; ++i) pieces[i] = Rows::load_piece(round[i].row, column);
  if constexpr (Rows::kIsQuantized) {
    Entry* own = round + Rows::member();
    if (Rows::member() < kCount && own->row != job.table.zeros) {
      const Terms terms = Rows::load_terms(own->row);
      own->bias = terms.bias * own->scale;
      own->scale = terms.scale * own->scale;
    }
  }
  return pieces;
}

/// Stores the sums of the columns from `column` on.
template <class Rows, U32 kCount>
QJ_INLINE void store_bag(const Job& job, const Bag& bag, U32 column, Array<float, kCount> sums,
                         bool is_empty, U64 paddings) {
  if (column >= Rows::kDim) return;
  const LookupTable& table = job.table;
  if (is_empty) {
    sums = filled<float, kCount>(0);
  } else if (table.takes_mean) {
    const float share = 1.0F / static_cast<float>(bag.end - bag.begin - paddings);
    QJ_UNROLL
    for (U32 i = 0; i < kCount; ++i) sums[i] *= share;
  }
  const U64 row = bag.number - table.number * job.args.request.batch;
  store_output(job.args.out, table.output, row * job.args.out_stride + table.column + column, sums,
               Rows::kDim % kCount == 0 ? kCount : Rows::kDim - column);
}

}  // namespace quantjit::gpu
