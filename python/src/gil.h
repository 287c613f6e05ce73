// Giving up the GIL and taking it back, also while the interpreter exits or a signal arrives.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <exception>
#include <memory>

#include <quantjit/executor.h>

#include "base/checks.h"

namespace quantjit::python {

/// Runs `call`, which may wait for the GIL. Once the interpreter is exiting, Python ends a daemon
/// thread that does so by unwinding its stack, and C++ frames turn that into an abort. So the
/// thread sleeps here instead, until the process is gone, as Python 3.14 has it do.
template <class Call>
auto surviving_exit(const Call& call) {
  struct Guard {
    ~Guard() {
      while (!has_returned && std::uncaught_exceptions() == exceptions) pause();
    }
    int exceptions = std::uncaught_exceptions();
    bool has_returned = false;
  } guard;
  auto result = call();
  guard.has_returned = true;
  return result;
}

class GilRelease {
 public:
  GilRelease() : state_(PyEval_SaveThread()) {}
  ~GilRelease() {
    surviving_exit([this] {
      PyEval_RestoreThread(state_);
      return true;
    });
  }
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;

 private:
  PyThreadState* state_;
};

/// Calls the library without the GIL, and raises its error if it gives one.
template <class Call>
auto unlocked(const Call& call) {
  const GilRelease release;
  return unwrap(call());
}

template <class Body>
void with_gil(const Body& body) {
  surviving_exit([&] {
    const PyGILState_STATE state = PyGILState_Ensure();
    body();
    PyGILState_Release(state);
    return true;
  });
}

/// Keeps a Python object alive for C++ code, which may let go of it on any thread.
std::shared_ptr<const void> shared_owner(nanobind::handle object);

/// The default pool, for long calls. Between tasks the calling thread runs Python's signal
/// handlers. If one raises, the remaining tasks are skipped, and `run` raises that exception.
class InterruptiblePool final : public Executor {
 public:
  /// Like `unlocked`.
  template <class Call>
  auto run(const Call& call) {
    auto outcome = [&] {
      const GilRelease release;
      return call();
    }();
    if (raised_) std::rethrow_exception(raised_);
    return unwrap(std::move(outcome));
  }

  void parallel_for(std::size_t count, Task task) override;

 private:
  /// Returns whether a handler raised.
  bool handle_signals();

  std::exception_ptr raised_;
};

}  // namespace quantjit::python
