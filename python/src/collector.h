// Collects what lookups and searches on a GPU report: their errors, and their counts of skipped
// indices.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "cuda/access.h"
#include "place.h"

namespace quantjit::python {

/// All of its functions need the GIL.
class Collector {
 public:
  explicit Collector(Device device);

  using Call = std::function<Status(const DeviceStatus&, std::span<std::size_t> counters)>;
  /// Queues a call without the GIL. Outside of a `with qj.DeviceStatus` it then waits for the call,
  /// and raises its error. The counters are added to the int64 vector `totals` when collected.
  static void queue(const Place& place, const Array& totals, const Call& call);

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

  /// The one that serves this thread's calls outside of a `with qj.DeviceStatus`.
  static Collector& of_thread(const Place& place);
  std::span<std::size_t> counters_for(const Array& totals, const Place& place);

  const cuda::Gpu& gpu_;
  DeviceStatus status_;
  cuda::Memory counters_;
  std::vector<Tally> tallies_;
};

}  // namespace quantjit::python
