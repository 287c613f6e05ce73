// Waiting by polling. It suits waits that are rare or brief, and the awaited thread then needs no
// system call to end them.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

namespace quantjit {

/// Tells the core that the thread is spinning.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

/// Spins briefly and then sleeps between polls, since the awaited thread may need this core.
template <class Condition>
void wait_until(const Condition& holds) {
  constexpr std::chrono::microseconds kPause{50};
  if (holds()) return;
  const auto deadline = std::chrono::steady_clock::now() + kPause;
  while (!holds() && std::chrono::steady_clock::now() < deadline) relax();
  while (!holds()) std::this_thread::sleep_for(kPause);
}

/// A lock that is granted in the order of asking, so a thread that keeps taking it starves no
/// other.
class TicketLock {
 public:
  void lock() {
    const std::uint64_t ticket = next_++;
    wait_until([&] { return serving_ == ticket; });
  }
  void unlock() { ++serving_; }
  /// For the child of a fork, where the threads that hold tickets do not exist.
  void reset() { serving_ = next_.load(); }

 private:
  std::atomic<std::uint64_t> next_ = 0;
  std::atomic<std::uint64_t> serving_ = 0;
};

}  // namespace quantjit
