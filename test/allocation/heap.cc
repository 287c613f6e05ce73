#include "allocation/heap.h"

#include <atomic>
#include <cerrno>
#include <cstdint>

namespace quantjit::test {
namespace {

constinit std::atomic<std::size_t> allocations = 0;
constinit std::atomic<std::size_t> failures_begin = 0;
constinit std::atomic<std::size_t> failures_end = 0;

bool is_granted() {
  const std::size_t number = allocations++;
  if (number < failures_begin || number >= failures_end) return true;
  errno = ENOMEM;
  return false;
}

}  // namespace

std::size_t allocation_count() { return allocations; }

FailingHeap::FailingHeap(std::size_t granted, Shortage shortage)
    : first_failure_(allocations + granted) {
  failures_begin = first_failure_;
  failures_end = shortage == Shortage::permanent ? SIZE_MAX : first_failure_ + 1;
}

FailingHeap::~FailingHeap() { failures_end = 0; }

}  // namespace quantjit::test

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-*): glibc's names
extern "C" {

void* __libc_malloc(std::size_t);
void* __libc_calloc(std::size_t, std::size_t);
void* __libc_realloc(void*, std::size_t);
void* __libc_memalign(std::size_t, std::size_t);

void* malloc(std::size_t size) noexcept {
  return quantjit::test::is_granted() ? __libc_malloc(size) : nullptr;
}
void* calloc(std::size_t count, std::size_t size) noexcept {
  return quantjit::test::is_granted() ? __libc_calloc(count, size) : nullptr;
}
void* realloc(void* memory, std::size_t size) noexcept {
  return quantjit::test::is_granted() ? __libc_realloc(memory, size) : nullptr;
}
void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return quantjit::test::is_granted() ? __libc_memalign(alignment, size) : nullptr;
}
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-*)
