// Reads a request's integers, and records what is wrong with them.
#pragma once

#include "cuda/primitives.cuh"
#include "rows/cuda/args.h"

namespace quantjit::gpu {

QJ_INLINE I64 integer_at(const Integers& integers, U64 i) {
  if (integers.are_wide) return read_only(static_cast<const I64*>(integers.data) + i);
  return read_only(static_cast<const int*>(integers.data) + i);
}

/// Of a call's faults, the one with the lowest bag and then the lowest `order` is kept.
QJ_INLINE void record_fault(const FaultSink& sink, const RequestShape& request, RequestFault fault,
                            U64 order) {
  FaultRecord& record = *sink.record;
  const U64 failed_call = static_cast<volatile U64&>(record.call);
  if (failed_call != 0 && failed_call != sink.call) return;
  const U64 precedence = ~(fault.bag << 32 | least<U64>(order, 0xffffffff));
  if (atomic_max(&record.precedence, precedence) >= precedence) return;
  for (bool is_done = false; !is_done;) {
    if (static_cast<volatile U64&>(record.precedence) != precedence) return;
    if (atomic_exchange(&record.lock, 1) != 0) continue;
    fence();
    if (static_cast<volatile U64&>(record.precedence) == precedence) {
      record.call = sink.call;
      record.fault = fault;
      record.request = request;
      *sink.has_failed = 1;
    }
    fence();
    atomic_exchange(&record.lock, 0);
    is_done = true;
  }
}

}  // namespace quantjit::gpu
