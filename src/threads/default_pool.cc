// The default pool. All its state is a few constant-initialized atomics, so it works in global
// constructors and destructors, and the child of a fork only has to reset them.
#include <dlfcn.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <climits>
#include <csignal>
#include <cstdint>

#include <quantjit/executor.h>

#include "base/error.h"
#include "threads/cpu_budget.h"
#include "threads/waiting.h"

namespace quantjit {
namespace {

// A model's layers follow each other within microseconds, while waking a thread takes tens.
constexpr std::chrono::microseconds kSpinTime{100};

/// A value that threads can wait on. std::atomic::wait keeps hidden state that a fork would tear.
class Signal {
 public:
  std::uint32_t get() const { return value_.load(); }

  void advance() {
    ++value_;
    if (sleepers_.load() != 0) futex(FUTEX_WAKE_PRIVATE, INT_MAX);
  }

  void wait_while(std::uint32_t seen) {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    while (get() == seen && std::chrono::steady_clock::now() < deadline) relax();
    sleep_while(seen);
  }

  void sleep_while(std::uint32_t seen) {
    if (get() != seen) return;
    ++sleepers_;
    while (get() == seen) futex(FUTEX_WAIT_PRIVATE, seen);
    --sleepers_;
  }

  void forget_sleepers() { sleepers_ = 0; }

 private:
  void futex(int operation, std::uint32_t value) {
    syscall(SYS_futex, &value_, operation, value, nullptr, nullptr, 0);
  }

  std::atomic<std::uint32_t> value_ = 0;
  std::atomic<std::uint32_t> sleepers_ = 0;
};

/// Workers never end, so a plug-in that holds their code must outlive its dlclose.
void keep_this_module_loaded() {
  Dl_info module;
  if (dladdr(reinterpret_cast<void*>(&keep_this_module_loaded), &module) == 0) return;
  if (void* handle = dlopen(module.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE))
    dlclose(handle);
}

class Pool final : public Executor {
 public:
  void parallel_for(std::size_t count, Task task) override {
    if (count < 2 || size() == 1 || busy_.exchange(true)) {
      for (std::size_t i = 0; i < count; ++i) task(i);
      return;
    }
    start_workers();
    task_ = task;
    count_ = count;
    next_ = 0;
    open_ = true;
    posted_.advance();
    take_tasks();
    close_job();
    busy_ = false;
  }

  std::size_t size() {
    std::size_t unset = 0;
    if (size_ == unset) size_.compare_exchange_strong(unset, default_thread_count());
    return size_;
  }

  void resize(std::size_t count) {
    size_ = count == 0 ? default_thread_count() : count;
    resized_.advance();
  }

  void reset_after_fork() {
    started_ = 0;
    numbered_ = 0;
    helping_ = 0;
    open_ = false;
    busy_ = false;
    for (Signal* signal : {&posted_, &left_, &resized_}) signal->forget_sleepers();
  }

 private:
  void take_tasks() {
    for (std::size_t i = next_++; i < count_; i = next_++) task_(i);
  }

  // Waits only for the workers that joined, so one that is slow to wake delays nobody.
  void close_job() {
    open_ = false;
    for (std::uint32_t seen = left_.get(); helping_ != 0; seen = left_.get()) {
      left_.wait_while(seen);
    }
  }

  void help() {
    ++helping_;
    if (open_) take_tasks();
    if (--helping_ == 0) left_.advance();
  }

  [[noreturn]] void work() {
    const std::size_t number = ++numbered_;
    for (;;) {
      const std::uint32_t resized = resized_.get();
      if (number >= size_) {
        resized_.sleep_while(resized);
        continue;
      }
      const std::uint32_t posted = posted_.get();
      help();
      posted_.wait_while(posted);
    }
  }

  // If the system refuses a thread, the job is simply shared among fewer.
  void start_workers() {
    if (started_ + 1 >= size_) return;
    keep_this_module_loaded();
    // A new thread inherits its creator's CPUs, and a request thread may be pinned to one.
    const std::optional<cpu_set_t> cpus = process_cpus();
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);  // The application's signals belong to the application's threads.
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPROF}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    const auto entry = [](void* pool) -> void* { static_cast<Pool*>(pool)->work(); };
    for (pthread_t thread{}; started_ + 1 < size_; ++started_) {
      if (pthread_create(&thread, nullptr, entry, this) != 0) break;
      pthread_setname_np(thread, "quantjit");
      if (cpus) pthread_setaffinity_np(thread, sizeof(*cpus), &*cpus);
      pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  // Written by the thread that holds `busy_`; read by workers only while `open_`.
  Task task_{};
  std::size_t count_ = 0;
  std::size_t started_ = 0;

  std::atomic<std::size_t> size_ = 0;
  std::atomic<std::size_t> numbered_ = 0;
  std::atomic<std::size_t> next_ = 0;
  std::atomic<std::size_t> helping_ = 0;
  std::atomic<bool> busy_ = false;
  std::atomic<bool> open_ = false;
  Signal posted_;
  Signal left_;
  Signal resized_;
};

// A union member's destructor does not run.
union Immortal {
  constexpr Immortal() : pool() {}
  ~Immortal() {}  // NOLINT(modernize-use-equals-default): that would delete it
  Pool pool;
};
constinit Immortal storage;

[[gnu::constructor(101)]] void watch_forks() {
  pthread_atfork(nullptr, nullptr, [] { storage.pool.reset_after_fork(); });
}

}  // namespace

Executor& default_pool() { return storage.pool; }

Status set_num_threads(std::size_t count) {
  return guarded([&] {
    require(count <= kMaxThreads, "the thread count is ", count, ", above ", kMaxThreads);
    storage.pool.resize(count);
  });
}

std::size_t num_threads() { return storage.pool.size(); }

}  // namespace quantjit
