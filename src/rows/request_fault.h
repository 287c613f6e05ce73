// What is wrong with a lookup or a search. The CPU and the GPU both find one of these, so their
// messages agree.
#pragma once

#include "cuda/kernel_types.h"

namespace quantjit::gpu {

struct RequestFault {
  enum Kind {
    first_offset,     ///< `value` is the offset.
    end_offset,       ///< `value` is the offset, and [low, high] its range.
    length,           ///< The same for a length.
    few_weights,      ///< `value` is the bag's length, and `high` the number of positional weights.
    index,            ///< `value` is the index, and `high` its limit.
    key,              ///< `value` is the key.
    map_entry,        ///< `value` is the index, `low` its row, and `high` the number of rows.
    coverage,         ///< The offsets cover `value` of `high` indices.
    query_value,      ///< `value` has the bits of a query's float, and `high` is its column.
    exclude_offsets,  ///< A query's list goes from `value` to `low`, in `high` entries.
    excluded_row,     ///< `value` is the row, and `high` the number of rows.
  };

  Kind kind;
  I64 value;
  I64 low;
  U64 high;
  U64 bag;  ///< Counted over all tables. In a search it is the query.
};

/// What a message needs to say where a bag is.
struct RequestShape {
  U64 tables;
  U64 batch;
  bool is_pooled;
};

/// The lists of excluded rows follow each other, and cover all entries.
constexpr bool is_valid_list(I64 begin, I64 end, I64 entries, bool is_first, bool is_last) {
  return (is_first ? begin == 0 : begin >= 0) && begin <= end &&
         (is_last ? end == entries : end <= entries);
}

}  // namespace quantjit::gpu

namespace quantjit {

[[noreturn]] void report_fault(const gpu::RequestFault& fault, const gpu::RequestShape& request);

}  // namespace quantjit
