#include "collector.h"

#include <map>

#include "bindings.h"
#include "cuda/access.h"

namespace quantjit::python {
namespace {

constexpr std::size_t kCounters = std::size_t{1} << 14;

bool is_capturing(const Place& place) {
  const cuda::ContextScope scope(cuda::Gpu::at(place.device().index));
  int state = 0;
  cuda::driver().is_capturing(place.stream(), &state);
  return state != 0;
}

}  // namespace

Collector::Collector(Device device)
    : gpu_(cuda::Gpu::at(device.index)),
      status_(unwrap(DeviceStatus::create(device))),
      counters_(cuda::allocate_pinned(gpu_, kCounters * sizeof(std::size_t))) {}

Collector& Collector::of_thread(const Place& place) {
  require(!is_capturing(place),
          "a lookup or a search waits for its errors, which a CUDA graph cannot capture; "
          "capture it inside `with quantjit.DeviceStatus()`");
  // Between calls these hold no Python objects, so a thread may end without the GIL.
  thread_local std::map<int, Collector> own;
  return own.try_emplace(place.device().index, place.device()).first->second;
}

void Collector::queue(const Place& place, const Array& totals, const Call& call) {
  const nb::object entered = entered_collector();
  Collector& collector = entered.is_none() ? of_thread(place) : nb::cast<Collector&>(entered);
  const std::span<std::size_t> counters = collector.counters_for(totals, place);
  const Status queued = [&] {
    const GilRelease release;
    return call(collector.status_, counters);
  }();
  if (entered.is_none()) collector.collect(place.stream());
  unwrap(queued);
}

std::span<std::size_t> Collector::counters_for(const Array& totals, const Place& place) {
  const std::span<std::size_t> wanted = totals.span<std::size_t>();
  if (wanted.empty()) return {};
  auto tally = std::ranges::find_if(tallies_, [&](const Tally& known) {
    return known.totals.span<std::size_t>().data() == wanted.data() &&
           known.counters.size() == wanted.size();
  });
  if (tally == tallies_.end()) {
    const std::span all(reinterpret_cast<std::size_t*>(counters_.get()), kCounters);
    std::size_t* next =
        tallies_.empty() ? all.data() : std::to_address(tallies_.back().counters.end());
    require(std::cmp_less_equal(wanted.size(), std::to_address(all.end()) - next),
            "a status has room for ", kCounters, " counts of skipped indices; collect it first");
    std::fill_n(next, wanted.size(), 0);
    tally = tallies_.insert(tally, {totals, {next, wanted.size()}, false});
  }
  tally->is_in_graph = tally->is_in_graph || is_capturing(place);
  return tally->counters;
}

void Collector::collect_all() {
  {
    const GilRelease release;
    cuda::await_all(gpu_);
  }
  collect(nullptr);
}

void Collector::collect(CudaStream stream) {
  const Status outcome = [&] {
    const GilRelease release;
    return status_.collect(stream);
  }();
  for (const Tally& tally : tallies_) {
    for (std::size_t i = 0; i < tally.counters.size(); ++i)
      tally.totals.span<std::size_t>()[i] += std::exchange(tally.counters[i], 0);
  }
  std::erase_if(tallies_, [](const Tally& tally) { return !tally.is_in_graph; });
  unwrap(outcome);
}

void bind_collector(nb::module_& module) {
  nb::class_<Collector>(module, "Collector")
      .def_static("create",
                  [](const nb::kwargs& keywords) {
                    const Device device = device_from(keywords);
                    require(!device.is_cpu(),
                            "a DeviceStatus is for a GPU; on the CPU a call raises at once");
                    return Collector(device);
                  })
      .def("collect", &Collector::collect_all);
}

}  // namespace quantjit::python
