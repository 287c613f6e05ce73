// What is wrong with a request. The CPU and the GPU both find one of these, so their messages
// agree.
#pragma once

#include "cuda/kernel_types.h"

namespace quantjit::gpu {

struct LookupFault {
  enum Kind {
    first_offset,  ///< `value` is the offset.
    end_offset,    ///< `value` is the offset, and [low, high] its range.
    length,        ///< The same for a length.
    few_weights,   ///< `value` is the bag's length, and `high` the number of positional weights.
    index,         ///< `value` is the index, and `high` its limit.
    map_entry,     ///< `value` is the index, `low` its row, and `high` the number of rows.
    coverage,      ///< The offsets cover `value` of `high` indices.
  };

  Kind kind;
  I64 value;
  I64 low;
  U64 high;
  U64 bag;  ///< Counted over all tables.
};

/// What a message needs to say where a bag is.
struct RequestShape {
  U64 tables;
  U64 batch;
  bool is_pooled;
};

}  // namespace quantjit::gpu
