// Collects what lookups on a GPU have to report: their errors, and their counts of skipped indices.
#pragma once

#include <span>
#include <vector>

#include "cuda/memory.h"
#include "place.h"

namespace quantjit::python {

/// All of its functions need the GIL.
class Collector {
 public:
  explicit Collector(Device device);

  /// That of the innermost `with qj.DeviceStatus` on this thread, or else the thread's own.
  static Collector& current(const Place& place);

  const DeviceStatus& status() const { return status_; }
  /// Counters for a call to add to, which are added to the int64 vector `totals` when collected.
  std::span<std::size_t> counters_for(const Array& totals, const Place& place);
  /// Called after a lookup has been queued, or has failed to be. The thread's own collector waits.
  void end_call(const Place& place);

  void enter();
  void leave();
  /// Waits for all of the GPU's work, since a graph may have been replayed on any stream.
  void collect();

 private:
  struct Tally {
    Array totals;
    std::span<std::size_t> counters;
    bool is_in_graph;
  };

  void collect_from(CudaStream stream);

  const cuda::Gpu& gpu_;
  DeviceStatus status_;
  cuda::Memory counters_;
  std::vector<Tally> tallies_;
};

}  // namespace quantjit::python
