#include "rows/request_fault.h"

#include <bit>
#include <cstdint>

#include "base/error.h"

namespace quantjit {
namespace {

using gpu::RequestFault;

std::string describe_fault(const RequestFault& fault) {
  switch (fault.kind) {
    case RequestFault::first_offset:
      return concat("bag 0: the first offset is ", fault.value, ", not 0");
    case RequestFault::end_offset:
      return concat("its end, offset ", fault.value, ", is outside [", fault.low, ", ", fault.high,
                    "]; offsets must rise and stay within the indices");
    case RequestFault::length:
      return concat("length ", fault.value, " is outside [0, ", fault.high,
                    "], the indices that remain");
    case RequestFault::few_weights:
      return concat("it has ", fault.value, " lookups, but there are ", fault.high,
                    " positional weights");
    case RequestFault::index:
      return concat("index ", fault.value, " is outside [0, ", fault.high, ")");
    case RequestFault::key:
      return concat("key ", fault.value, " is unknown, and the table has no default row");
    case RequestFault::map_entry:
      return concat("index ", fault.value, " maps to row ", fault.low, ", outside [0, ", fault.high,
                    ")");
    case RequestFault::query_value:
      return concat("its value ", fault.high, " is ",
                    std::bit_cast<float>(static_cast<std::uint32_t>(fault.value)),
                    "; a query must be finite, and less than 2^99");
    case RequestFault::exclude_offsets:
      return concat("exclude_offsets gives it the entries from ", fault.value, " to ", fault.low,
                    "; the offsets must rise from 0 to ", fault.high);
    case RequestFault::excluded_row:
      return concat("the excluded row ", fault.value, " is outside [0, ", fault.high,
                    "), and is not the padding -1");
    case RequestFault::coverage: break;
  }
  return concat("the offsets cover ", fault.value, " of the ", fault.high, " indices");
}

std::string locate_fault(const RequestFault& fault, const gpu::RequestShape& request) {
  if (fault.kind == RequestFault::first_offset || fault.kind == RequestFault::coverage) return "";
  if (fault.kind >= RequestFault::query_value) return concat("query ", fault.bag, ": ");
  return concat(request.tables == 1 ? "" : concat("table ", fault.bag / request.batch, ", "),
                request.is_pooled ? "bag " : "lookup ", fault.bag % request.batch, ": ");
}

}  // namespace

void report_fault(const RequestFault& fault, const gpu::RequestShape& request) {
  const bool is_index = fault.kind == RequestFault::index || fault.kind == RequestFault::key ||
                        fault.kind == RequestFault::map_entry ||
                        fault.kind == RequestFault::excluded_row;
  fail(is_index ? StatusCode::bad_index : StatusCode::invalid_argument,
       locate_fault(fault, request), describe_fault(fault));
}

}  // namespace quantjit
