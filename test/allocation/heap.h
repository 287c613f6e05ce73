// This program's malloc, which counts and can be made to fail. operator new and asmjit both use it.
#pragma once

#include <cstddef>

namespace quantjit::test {

/// The number of allocations by all threads since the program began.
std::size_t allocation_count();

enum class Shortage { temporary, permanent };

/// While this lives, the next `granted` allocations succeed and the one after them fails. In a
/// permanent shortage, all later ones fail too.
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
