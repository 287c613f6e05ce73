// The arguments of the lookup kernels, and how their work is divided.
//
// A team of 8, 16 or 32 lanes pools one bag, and each lane takes a few adjacent columns. A row that
// is too wide for 32 lanes is cut into slices. The batch is cut into strips of kStripBags bags, and
// the work on one strip into parts, a block for each:
//
//                     table 0: teams of 8   table 1: teams of 16    table 2: two slices
//     bags 0 to 15    part 0                part 1: bags 0 to 7     parts 3 to 6: slice 0
//                                           part 2: bags 8 to 15    parts 7 to 10: slice 1
//     bags 16 to 31   the same parts again
//
// Blocks run in that order, so tables with long bags and tables with short ones share the GPU.
#pragma once

#include "rows/cuda/args.h"

namespace quantjit::gpu {

constexpr U32 kLookupThreads = 128;
constexpr U32 kLeastTeam = 8;
constexpr U32 kMostValuesPerLane = 16;
constexpr U32 kStripBags = kLookupThreads / kLeastTeam;

/// If a call has as many indices as bags, each team takes this many bags, and a strip is that many
/// times as long.
constexpr U32 kSinglesPerTeam = 4;

/// With lengths, a bag starts at the sum of all lengths before it. Beyond a few of them, a first
/// kernel sums runs of lengths, and each block then adds up the runs before its own.
constexpr U32 kMostLengthRuns = 4096;
constexpr U32 kLeastLengthRun = 512;
constexpr U32 kMostLengthsWithoutRuns = 2048;

/// A bag's number, counted over all tables, and the positions of its indices.
struct Bag {
  U64 number;
  U64 begin;
  U64 end;
};

// long_bags.cuh explains runs, and the two launches that may follow the one for the bags.

constexpr U32 kBiasBlock = 64;
constexpr U32 kCarryBlock = 512;
constexpr U32 kLeastHugeBag = kCarryBlock;
constexpr U32 kRunSlots = 4096;
enum class LookupPhase { bags, runs, totals };

struct RunTask {
  Bag bag;  ///< Its end is 0 if the slot is free.
  U32 part;
  U32 run;  ///< Counted from 0.
};

struct RunSlot {
  RunTask task;
  U64 paddings;
  Array<float, kWarpSize * kMostValuesPerLane> sums;
};

/// It lies in a DeviceStatus, and starts as zeros.
struct LookupWorkspace {
  U64 slots_taken;
  Array<U64, kMostLengthRuns> run_sums;
  Array<RunSlot, kRunSlots> slots;
};
static_assert(sizeof(LookupWorkspace) <= kStatusWorkspaceBytes);

struct LookupTable {
  const U8* rows;
  const U8* zeros;  ///< As long as a row.
  const int* row_map;
  U64 index_limit;
  U64 reciprocal;  ///< Of `index_limit` if ids are taken modulo it, and otherwise 0.
  U64 correction;  ///< As in Modulus.
  I64 padding_idx;
  U64 column;  ///< Where its values start in a row of the output.
  OutputRule output;
  U32 number;
  bool has_padding;
  bool prunes_minus_one;
  bool skips_bad_indices;
  bool takes_mean;
};

struct LookupPart {
  LookupTable table;
  U32 part;  ///< Counted within the table.
  U32 kind;  ///< Which of the kernel's kinds of rows the table has.
};

struct LookupArgs {
  LookupTable only_table;
  const LookupPart* parts;  ///< For several tables.
  U32 part_count;
  RequestShape request;
  Integers indices;
  Integers offsets;
  bool are_lengths;
  bool are_weights_positional;
  const float* weights;
  U64 weight_count;
  void* out;
  U64 out_stride;
  U32 run_length;  ///< 0 if there are no runs.
  U64* skipped;
  U64* skipped_per_table;
  LookupWorkspace* workspace;
  FaultSink faults;
  U32* has_huge_bags;  ///< A flag in the host's memory, or null if that is set already.
  U32 longest_short_bag;
  bool may_put_off;
  LookupPhase phase;
};

constexpr U32 kChunkLookups = 32;

struct alignas(16) Entry {
  union {
    I64 index;
    const U8* row;
  };
  float scale;
  float bias;
};

/// The start of the shared memory. After it comes a chunk for each team, or what a long bag needs.
struct alignas(16) LookupHeader {
  Array<U64, kLookupThreads / kWarpSize> sums_by_warp;
  LookupPart part;
  Array<Bag, kStripBags> long_bags;
};

/// `round_bytes` is what a lane fetches at once.
constexpr U64 lookup_shared_bytes(U64 team, U64 round_bytes) {
  return sizeof(LookupHeader) + kLookupThreads * greatest(kChunkLookups / team * sizeof(Entry),
                                                          sizeof(Entry) + round_bytes / 2);
}

}  // namespace quantjit::gpu
