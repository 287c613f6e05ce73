#include "gil.h"

#include <atomic>
#include <chrono>
#include <thread>

namespace quantjit::python {

std::shared_ptr<const void> shared_owner(nanobind::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* held) { with_gil([held] { Py_DECREF(held); }); }};
}

bool InterruptiblePool::handle_signals() {
  with_gil([this] {
    if (PyErr_CheckSignals() != 0) raised_ = std::make_exception_ptr(nanobind::python_error());
  });
  return raised_ != nullptr;
}

void InterruptiblePool::parallel_for(std::size_t count, Task task) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kInterval{100};
  const std::thread::id caller = std::this_thread::get_id();
  Clock::time_point next_check = Clock::now() + kInterval;
  std::atomic<bool> stopped = raised_ != nullptr;
  auto run_task = [&](std::size_t index) {
    if (stopped) return;
    task(index);
    if (std::this_thread::get_id() != caller || Clock::now() < next_check) return;
    stopped = handle_signals();
    next_check = Clock::now() + kInterval;
  };
  const auto call = [](void* body, std::size_t i) { (*static_cast<decltype(run_task)*>(body))(i); };
  default_pool().parallel_for(count, {call, &run_task});
}

}  // namespace quantjit::python
