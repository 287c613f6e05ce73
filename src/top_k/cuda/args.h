// The arguments of a search's kernels. A group of queries takes these launches:
//
//     prepare   checks and rounds each query.
//     scan      takes some of the table's tiles. Each block keeps a list of keys for each query.
//     merge     selects each query's k best from those lists and from its best so far.
//     ...       Both are repeated on ever more tiles, and each round starts from the last one's
//     cut. rank      writes the results in order.
//
// The first rounds are small samples. They give the last round so high a cut that few rows pass.
#pragma once

#include "rows/cuda/args.h"
#include "top_k/ranking.h"

namespace quantjit::gpu {

/// A block of `scan` takes a tile of as many rows as it has threads.
constexpr U32 kScanThreads = 256;
constexpr U32 kMergeThreads = 1024;
constexpr U32 kRankThreads = 256;
constexpr U32 kMostQueries = 64;
/// The product takes this many columns at a time, and the queries are padded to suit.
constexpr U32 kChunkColumns = 64;

struct QueryState {
  ranking::Key cut;  ///< Only a greater key can be a result.
  double inverse_step;
  int start;
  float scaled_sum;
  float sum;
  U32 kept;  ///< How many of the best keys so far there are.
  U64 first_excluded;
  U64 end_of_excluded;
};

struct SearchArgs {
  const U8* table;
  U64 rows;
  const void* queries;
  Floats query_type;
  U64 batch;
  U64 first_query;
  U32 query_count;  ///< In this group.
  U32 k;
  const U8* allow;  ///< May be null.
  U64 allow_stride;
  bool is_allow_in_bits;
  Integers exclude;
  Integers exclude_offsets;
  float* scores_out;
  I64* rows_out;
  FaultSink faults;

  // Scratch memory. All has a part for each query.
  QueryState* states;
  float* values;
  U8* weights;
  ranking::Key* best;
  ranking::Key* next_best;  ///< `merge` writes here, and then the two change places.
  ranking::Key* lists;      ///< [query][block][list_room]
  U32* list_sizes;          ///< [query][block]
  U32 list_room;

  // This round takes tile `turn * stride % tiles` for some turns; see ranking::scattering_stride.
  U32 tiles;
  U32 stride;
  U32 first_turn;
  U32 end_turn;
  U32 blocks;
};

struct SelectionMemory {
  Array<U32, 256> counts;
  U32 digit;
  U32 still_wanted;
  U32 kept;
};

struct Candidate {
  U32 row;
  U32 query;
};

struct BoundTerms {
  int start;
  float scaled_sum;
  float offset;
};

struct ScanMemory {
  SelectionMemory selection;
  Array<ranking::Key, kMostQueries> cuts;
  Array<BoundTerms, kMostQueries> terms;
  Array<U32, kMostQueries> sizes;
  U32 queued;
  Array<Candidate, 2 * kScanThreads> queue;
};

}  // namespace quantjit::gpu
