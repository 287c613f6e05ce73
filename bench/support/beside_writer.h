// Times requests with and without a writer on another thread.
#pragma once

#include "support/compare.h"

namespace quantjit::bench {

double seconds_of(const std::function<void()>& run);

struct Readers {
  std::function<void()> alone;
  std::function<void()> beside_writer;
  std::function<void()> prepare;  ///< Untimed, before each request.
};

/// `write` changes `rows` rows, and is called often enough for 100,000 rows a second. Sets the
/// ratios of the requests' throughput and of their 99th percentile.
void compare_beside_writer(benchmark::State& state, const Readers& readers,
                           const std::function<void()>& write, std::size_t rows);

}  // namespace quantjit::bench
