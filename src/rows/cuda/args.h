// What the arguments of all kernels that take requests for a table's rows have in common.
#pragma once

#include "rows/request_fault.h"

namespace quantjit::gpu {

struct Integers {
  const void* data;
  U64 count;
  bool are_wide;
};

struct FaultRecord {
  U64 call;        ///< The number of the first call that failed.
  U64 precedence;  ///< The greatest among that call's faults, which is that of the CPU's fault.
  U32 lock;
  RequestFault fault;
  RequestShape request;
};

/// Where a call leaves its faults.
struct FaultSink {
  FaultRecord* record;
  U32* has_failed;  ///< In the host's memory, so that collecting a good status copies nothing.
  U64 call;
};

/// A DeviceStatus also has this much memory, through which a call's launches may pass data.
constexpr U64 kStatusWorkspaceBytes = 8400 << 10;

}  // namespace quantjit::gpu
