// The caller owns the threads: an operator runs on the calling thread unless it gets an executor.
#pragma once

#include <cstddef>

#include <quantjit/export.h>
#include <quantjit/status.h>

namespace quantjit {

/// One piece of work per index. It never throws, and may be copied and called from any thread.
struct Task {
  void (*function)(void* context, std::size_t index);
  void* context;

  void operator()(std::size_t index) const { function(context, index); }
};

class Executor {
 public:
  virtual ~Executor() = default;

  /// Calls `task(i)` once for each i in [0, count), in any order and on any threads, and returns
  /// when all calls have returned. Results never depend on the order or on the number of threads.
  virtual void parallel_for(std::size_t count, Task task) = 0;
};

/// The pool that ships with the library. Its threads start on first use, and again after `fork`.
/// It serves one call at a time; a call that finds it busy runs on the calling thread.
QUANTJIT_API Executor& default_pool();

/// Sets the default pool's size, the calling thread included: 1 to 1024, or 0 for the initial
/// size. That is QUANTJIT_NUM_THREADS, or else OMP_NUM_THREADS, or else the number of CPUs that the
/// process may run on, within its control group's quota.
QUANTJIT_API Status set_num_threads(std::size_t count);
QUANTJIT_API std::size_t num_threads();

}  // namespace quantjit
