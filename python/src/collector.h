// Collects what lookups on a GPU have to report: their errors, and their counts of skipped indices.
#pragma once

#include <span>
#include <vector>

#include "cuda/access.h"
#include "place.h"

namespace quantjit::python {

/// All of its functions need the GIL.
class Collector {
 public:
  explicit Collector(Device device);

  /// The one that serves this thread's calls outside of a `with qj.DeviceStatus`.
  static Collector& of_thread(const Place& place);

  const DeviceStatus& status() const { return status_; }
  /// Counters for a call to add to, which are added to the int64 vector `totals` when collected.
  std::span<std::size_t> counters_for(const Array& totals, const Place& place);
  /// Waits for the stream, adds the counts to their totals, and raises the first error.
  void collect(CudaStream stream);
  /// The same for graphs, which may have been replayed on any stream.
  void collect_all();

 private:
  struct Tally {
    Array totals;
    std::span<std::size_t> counters;
    bool is_in_graph;
  };

  const cuda::Gpu& gpu_;
  DeviceStatus status_;
  cuda::Memory counters_;
  std::vector<Tally> tallies_;
};

}  // namespace quantjit::python
