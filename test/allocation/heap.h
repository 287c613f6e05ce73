// This program's malloc, which counts and can be made to fail. operator new and asmjit both use it.
#pragma once

#include <cstddef>

namespace quantjit::test {

/// By all threads, since the program began.
std::size_t allocation_count();

enum class Shortage { passing, lasting };

/// While this lives, the allocation after the next `granted` fails: alone, or with all later ones.
class FailingHeap {
 public:
  FailingHeap(std::size_t granted, Shortage shortage);
  ~FailingHeap();
  FailingHeap(const FailingHeap&) = delete;
  FailingHeap& operator=(const FailingHeap&) = delete;

  bool has_failed() const { return allocation_count() > first_failure_; }

 private:
  std::size_t first_failure_;
};

}  // namespace quantjit::test
